//! One simple shell command: words, and nothing that a shell would act on or expand.

use std::borrow::Cow;

/// Each makes the shell run what follows, or is no program at all.
const KEYWORDS: [&str; 22] = [
    "!", "[[", "]]", "{", "}", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for",
    "function", "if", "in", "select", "then", "time", "until", "while",
];

/// The command's words. The error says what to send in its place.
pub fn read(text: &str) -> Result<Vec<String>, String> {
    let refuse = |what: &str| {
        format!("holds {what}; send one simple command, with plain text in single quotes")
    };
    check_characters(text).map_err(refuse)?;
    let words = shlex::split(text).ok_or_else(|| refuse("a quote or backslash without its end"))?;
    match words.first() {
        None => Err("is empty; send a program and its arguments".into()),
        Some(program) if program.is_empty() => Err(refuse("no program")),
        Some(program) if program.contains('=') => Err(refuse("an assignment")),
        Some(program) if KEYWORDS.contains(&program.as_str()) => Err(refuse("a shell keyword")),
        Some(_) => Ok(words),
    }
}

/// The words as a command that has them, with quotes only where they are needed.
pub fn join(words: &[String]) -> String {
    let written: Vec<_> = words.iter().map(|word| quote_if_needed(word)).collect();
    written.join(" ")
}

/// shlex alone also quotes `HEAD~1` and `--color=never`, which a policy's author would not.
fn quote_if_needed(word: &str) -> Cow<'_, str> {
    let reads_as_itself = shlex::split(word).is_some_and(|words| words == [word]);
    if reads_as_itself && check_characters(word).is_ok() {
        return word.into();
    }
    shlex::try_quote(word).unwrap_or_default()
}

/// Where in a command a character stands.
#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    None,
    Single,
    Double,
}

/// How far a word has got toward `{a,b}` or `{1..3}`, which bash expands.
#[derive(Clone, Copy, PartialEq)]
enum Braces {
    Outside,
    Open,
    Listing,
}

/// shlex splits as a shell does, but takes operators and expansions for text. The error names the
/// first of those.
fn check_characters(text: &str) -> Result<(), &'static str> {
    if text.contains(|c: char| c.is_control() && c != '\t' || matches!(c, '\u{2028}' | '\u{2029}'))
    {
        return Err("a line end or a control character");
    }
    let mut quoting = Quoting::None;
    let mut previous = ' ';
    let mut braces = Braces::Outside;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let begins_word = matches!(previous, ' ' | '\t');
        match (quoting, c) {
            (Quoting::Single, '\'') | (Quoting::Double, '"') => quoting = Quoting::None,
            (Quoting::Single, _) => {}
            (_, '\\') => _ = chars.next(),
            (_, '$' | '`') => return Err("a variable or a substitution"),
            (Quoting::Double, _) => {}
            (_, '\'') => quoting = Quoting::Single,
            (_, '"') => quoting = Quoting::Double,
            (_, ';' | '&' | '|' | '(' | ')') => return Err("an operator"),
            (_, '<' | '>') => return Err("a redirection"),
            (_, '*' | '?' | '[') => return Err("an unquoted glob"),
            (_, '#') if begins_word => return Err("a comment"),
            (_, '~') if begins_word || matches!(previous, '=' | ':') => {
                return Err("an unquoted ~");
            }
            (_, '{') if braces == Braces::Outside => braces = Braces::Open,
            (_, ' ' | '\t') => braces = Braces::Outside,
            (_, ',') if braces != Braces::Outside => braces = Braces::Listing,
            (_, '.') if braces != Braces::Outside && previous == '.' => braces = Braces::Listing,
            (_, '}') if braces == Braces::Listing => return Err("a brace expansion"),
            (_, c) if c.is_whitespace() => return Err("an unusual space"),
            _ => {}
        }
        previous = c;
    }
    Ok(())
}
