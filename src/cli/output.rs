//! Printing: for people or as JSON, with colour only where it is wanted, and with no panic on a
//! closed pipe.

use std::{
    io::{self, IsTerminal, Write},
    sync::OnceLock,
};

use serde::Serialize;
use serde_json::json;

use super::Result;
use crate::{
    files::{Diagnostic, Diagnostics},
    model::{Duration, Time, text::visible},
};

/// A style of text on a terminal. Each value is its ANSI code.
#[derive(Clone, Copy)]
pub enum Tone {
    Strong = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Warning = 33,
}

impl Tone {
    /// The tone for a decision, verdict or outcome.
    pub fn of(result: &str) -> Self {
        match result {
            "allow" | "replay" | "issued" | "approved" | "succeeded" | "loaded" => Self::Good,
            "approval-required" | "in-progress" | "outcome-unknown" | "unknown"
            | "not-executed" => Self::Warning,
            _ => Self::Bad,
        }
    }
}

/// A command's standard output and standard error.
pub struct Output {
    pub json: bool,
    /// The first failure to write. Commands go on, so that their exit status still tells their
    /// result.
    failure: OnceLock<io::Error>,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self { json, failure: OnceLock::new() }
    }

    pub fn line(&self, text: impl AsRef<str>) {
        if let Err(error) = writeln!(io::stdout().lock(), "{}", text.as_ref()) {
            let _ = self.failure.set(error);
        }
    }

    /// Prints one line of JSON.
    pub fn value(&self, value: &impl Serialize) {
        self.line(visible(&serde_json::to_string(value).unwrap_or_default()));
    }

    /// Prints `value` with `--json`, and `text` without it.
    pub fn either(&self, value: &impl Serialize, text: impl AsRef<str>) {
        if self.json { self.value(value) } else { self.line(text) }
    }

    /// Whether a write has failed, as it does once the reader closes the pipe.
    pub fn is_closed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Returns the first write error, unless it was a closed pipe.
    pub fn finish(&self) -> Result {
        match self.failure.get() {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(format!("cannot write the output: {error}").into())
            }
            _ => Ok(()),
        }
    }

    pub fn paint(&self, tone: Tone, text: &str) -> String {
        paint(&io::stdout(), tone, text)
    }

    /// Prints a line on standard error. It is for people, and never part of the result.
    pub fn note(&self, text: &str) {
        let _ = writeln!(io::stderr().lock(), "{text}");
    }

    pub fn error(&self, message: &str) {
        self.note(&format!("{}: {message}", paint(&io::stderr(), Tone::Bad, "error")));
    }

    pub fn diagnostic(&self, diagnostic: &Diagnostic) {
        let text = diagnostic.to_string();
        let (severity, rest) = text.split_once(':').unwrap_or_default();
        let tone = if diagnostic.is_error() { Tone::Bad } else { Tone::Warning };
        self.note(&format!("{}:{rest}\n", paint(&io::stderr(), tone, severity)));
    }

    /// Prints the diagnostics that stopped a command.
    pub fn file_errors(&self, diagnostics: &Diagnostics) {
        if self.json {
            return self.value(&json!({ "ok": false, "diagnostics": diagnostics.0 }));
        }
        for diagnostic in &diagnostics.0 {
            self.diagnostic(diagnostic);
        }
        self.error(&format!("stopped by {}", count(diagnostics.error_count(), "error")));
    }

    /// Prints `rows` as a JSON list, or the named members of each as a table.
    pub fn table(&self, rows: &[serde_json::Value], columns: &[&str], if_empty: &str) {
        if self.json {
            return self.value(&rows);
        }
        if rows.is_empty() {
            return self.line(if_empty);
        }
        let header: Vec<String> =
            columns.iter().map(|name| name.replace('_', " ").to_uppercase()).collect();
        let mut widths: Vec<usize> = header.iter().map(|name| name.chars().count()).collect();
        let mut body = Vec::new();
        for row in rows {
            let cells: Vec<String> = columns.iter().map(|name| cell(&row[name])).collect();
            for (width, cell) in widths.iter_mut().zip(&cells) {
                *width = cell.chars().count().max(*width);
            }
            body.push(cells);
        }
        self.line(self.paint(Tone::Faint, &align(&header, &widths)));
        for cells in &body {
            self.line(align(cells, &widths));
        }
    }

    /// Prints the members of an object that have a value, one on each line.
    pub fn fields<'a>(&self, fields: impl IntoIterator<Item = (&'a str, String)>) {
        const USUAL_WIDTH: usize = 15;
        let shown: Vec<_> = fields.into_iter().filter(|(_, value)| value != NOTHING).collect();
        let width = shown.iter().map(|(name, _)| name.len()).fold(USUAL_WIDTH, usize::max);
        for (name, value) in shown {
            let label = self.paint(Tone::Faint, &format!("{:width$} ", name.replace('_', " ")));
            self.line(format!("{label}{value}"));
        }
    }
}

/// Pads each cell to its column's width, and joins them into a line.
fn align(cells: &[String], widths: &[usize]) -> String {
    let padded = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
    padded.collect::<String>().trim_end().to_owned()
}

/// What a cell shows for an empty value.
const NOTHING: &str = "-";

/// Formats a JSON value for a table.
pub fn cell(value: &serde_json::Value) -> String {
    let text = match value {
        serde_json::Value::Null => String::new(),
        serde_json::Value::String(text) => visible(text),
        serde_json::Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => visible(&other.to_string()),
    };
    if text.is_empty() { NOTHING.to_owned() } else { text }
}

fn paint(stream: &impl IsTerminal, tone: Tone, text: &str) -> String {
    let is_wanted = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    if is_wanted && stream.is_terminal() {
        format!("\x1b[{}m{text}\x1b[0m", tone as u8)
    } else {
        text.to_owned()
    }
}

/// Formats a number with its noun, such as "1 policy" or "2 policies".
pub fn count(count: usize, noun: &str) -> String {
    match (count, noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{count} {stem}ies"),
        (_, None) => format!("{count} {noun}s"),
    }
}

/// Formats a timestamp in RFC 3339.
pub fn time(timestamp: Option<prost_types::Timestamp>) -> Option<String> {
    let timestamp = timestamp?;
    let millis = Duration(i64::from(timestamp.nanos) / 1_000_000);
    Some((Time::from_seconds(timestamp.seconds) + millis).to_string())
}
