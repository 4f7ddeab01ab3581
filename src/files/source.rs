//! A text file, the same however an editor saved it.

use std::{ops::Range, path::Path};

use super::Diagnostic;

/// The text of a file, with no byte order mark and with `\n` at the end of every line.
pub struct Source {
    /// The path as it is shown in messages.
    pub path: String,
    pub text: String,
}

impl Source {
    /// Reads UTF-8, or the UTF-16 with a byte order mark that Windows tools write.
    pub fn read(path: &Path) -> Result<Self, Box<Diagnostic>> {
        let shown = path.display().to_string();
        let bytes = std::fs::read(path)
            .map_err(|error| Diagnostic::about_file(&shown, format!("cannot read it: {error}")))?;
        Self::decode(&shown, &bytes)
    }

    /// As [`Self::read`], for bytes that come from elsewhere.
    pub fn decode(path: &str, bytes: &[u8]) -> Result<Self, Box<Diagnostic>> {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        let source = Self::new(path, &text);
        if is_malformed {
            let offset = source.text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
            let error = source.error(offset..offset + 1, "the file is not UTF-8");
            return Err(Box::new(error.help("save it again as UTF-8")));
        }
        Ok(source)
    }

    pub fn new(path: &str, text: &str) -> Self {
        let mut text =
            text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        Self { path: path.to_owned(), text }
    }

    /// Makes an error that points at `span`, or at as much of it as is on its first line.
    pub fn error(&self, span: Range<usize>, message: impl Into<String>) -> Diagnostic {
        let last_byte = self.text.len().saturating_sub(1);
        let start = self.text.floor_char_boundary(span.start.min(last_byte));
        let line_start = self.text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = self.text[line_start..].lines().next().unwrap_or_default();
        let line_end = start.max(line_start + line.len());
        let end = self.text.floor_char_boundary(span.end.clamp(start, line_end));
        Diagnostic {
            line: self.text[..start].matches('\n').count() + 1,
            column: self.text[line_start..start].chars().count() + 1,
            length: self.text[start..end].chars().count().max(1),
            snippet: line.to_owned(),
            ..Diagnostic::about_file(&self.path, message)
        }
    }
}

/// Reads a file that holds one secret. No error shows any of its content.
pub fn read_secret(path: &Path) -> Result<String, String> {
    let source =
        Source::read(path).map_err(|error| format!("{}: {}", error.file, error.message))?;
    match source.text.trim() {
        "" => Err(format!("{}: the file is empty", source.path)),
        secret => Ok(secret.to_owned()),
    }
}
