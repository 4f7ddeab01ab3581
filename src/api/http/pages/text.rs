//! Renders untrusted text on a page. Every character is made visible, and the text cannot pass for
//! the page's own words.

use maud::{Markup, html};

use crate::{
    json::Json,
    model::{Duration, Labels, Piece, Time, text::is_hidden},
};

const CHARS_BEFORE_FOLD: usize = 300;
const LINES_BEFORE_FOLD: usize = 8;

/// Whether a character is hidden, or is white space that could pass for an ordinary space.
fn needs_mark(c: char) -> bool {
    is_hidden(c) || (c.is_whitespace() && c != ' ')
}

/// Whether the text has hidden characters other than line ends and tabs.
pub fn has_hidden(text: &str) -> bool {
    text.chars().any(|c| needs_mark(c) && !matches!(c, '\n' | '\r' | '\t'))
}

/// How a line end is shown: as a `↵` mark, as a line break, or as both.
#[derive(Clone, Copy, PartialEq)]
enum LineEnds {
    Marked,
    MarkedAndBroken,
    /// For line ends that only indent a value, and are no part of it.
    Broken,
}

/// Splits text into line ends, runs of characters that need a mark, and runs of ordinary ones.
fn stretches(mut text: &str) -> Vec<&str> {
    let mut stretches = Vec::new();
    while let Some(first) = text.chars().next() {
        let ends_stretch = |c: char| needs_mark(c) != needs_mark(first) || c == '\n';
        let end = text.find(ends_stretch).unwrap_or(text.len());
        let (stretch, rest) = text.split_at(end.max(first.len_utf8()));
        stretches.push(stretch);
        text = rest;
    }
    stretches
}

/// Renders text with each hidden character as its code. A mark is an element, so no text can
/// imitate one.
fn marked(text: &str, line_ends: LineEnds) -> Markup {
    html! {
        @for stretch in stretches(text) {
            @if stretch == "\n" {
                @if line_ends != LineEnds::Broken { mark.line { "↵" } }
                @if line_ends != LineEnds::Marked { br; }
            } @else if stretch.starts_with(needs_mark) {
                mark { (stretch.chars().map(code).collect::<Vec<_>>().join(" ")) }
            } @else {
                (stretch)
            }
        }
    }
}

fn code(c: char) -> String {
    format!("U+{:04X}", u32::from(c))
}

/// A name inside one of our sentences.
pub fn name(text: &str) -> Markup {
    html! { bdi translate="no" { (marked(text, LineEnds::Marked)) } }
}

/// What a model may have written, inside one of our sentences.
pub fn given(text: &str) -> Markup {
    html! { bdi.given translate="no" { (marked(text, LineEnds::Marked)) } }
}

/// An address that a model wrote, in which every character beyond ASCII is followed by its code,
/// since it may look like another.
pub fn spelt_out(text: &str) -> Markup {
    let is_foreign = |c: char| !c.is_ascii() && !needs_mark(c);
    html! {
        bdi.given translate="no" {
            @for stretch in text.split_inclusive(is_foreign) {
                (marked(stretch, LineEnds::Marked))
                @if let Some(c) = stretch.chars().next_back().filter(|c| is_foreign(*c)) {
                    mark { (code(c)) }
                }
            }
        }
    }
}

/// Names as code, with commas between.
pub fn codes<'a>(names: impl IntoIterator<Item = &'a String>) -> Markup {
    html! {
        @for (index, it) in names.into_iter().enumerate() {
            @if index > 0 { ", " }
            code { (name(it)) }
        }
    }
}

pub fn labels(labels: Labels) -> Markup {
    let names: Vec<String> = labels.iter().map(|label| label.name().to_owned()).collect();
    html! { @if names.is_empty() { "nothing" } @else { (codes(&names)) } }
}

/// Gives a comment that was not stored back to the person who typed it.
pub fn unsaved(comment: &str) -> Markup {
    html! {
        @if !comment.is_empty() {
            label for="unsaved" { "Your comment was not saved" }
            textarea #unsaved rows="4" readonly { (comment) }
        }
    }
}

pub fn summary(pieces: &[Piece]) -> Markup {
    html! {
        @for piece in pieces {
            @match piece {
                Piece::Own(words) => (words),
                Piece::Given(value) => (given(value)),
                Piece::Suspect(value) => (spelt_out(value)),
            }
        }
    }
}

/// Text in a box of its own. Past a length it is folded, and says by how much.
pub fn block(text: &str) -> Markup {
    folded(text, LineEnds::MarkedAndBroken)
}

/// What a person wrote, whole and with its lines.
pub fn comment(text: &str) -> Markup {
    html! { blockquote { (marked(text, LineEnds::Broken)) } }
}

/// Source code, whole and with its lines.
pub fn source(text: &str) -> Markup {
    html! { pre translate="no" { (marked(&text.replace('\t', "    "), LineEnds::Broken)) } }
}

fn folded(text: &str, line_ends: LineEnds) -> Markup {
    let by_length = text.char_indices().nth(CHARS_BEFORE_FOLD).map(|(at, _)| at);
    let by_lines = text.match_indices('\n').nth(LINES_BEFORE_FOLD - 1).map(|(at, _)| at + 1);
    let fold_at = by_length.into_iter().chain(by_lines).min().unwrap_or(text.len());
    let (head, rest) = text.split_at(fold_at);
    let folded_chars = rest.chars().count() as i64;
    let part = |text| {
        html! {
            div.text.indented[line_ends == LineEnds::Broken] translate="no" {
                (marked(text, line_ends))
            }
        }
    };
    html! {
        div.block {
            (part(head))
            @if !rest.is_empty() {
                details {
                    summary { "This goes on for " (count(folded_chars, "more character")) }
                    (part(rest))
                }
            }
        }
    }
}

/// An argument's JSON as a person reads it.
pub struct Readable {
    pub text: String,
    /// A remark for where the text alone could mislead.
    pub note: Option<&'static str>,
    line_ends: LineEnds,
}

impl Readable {
    pub fn new(json: &str) -> Self {
        // Beyond these, indenting makes a value harder to read, and much larger.
        const MAX_INDENTED_BYTES: usize = 16 << 10;
        const MAX_INDENTED_DEPTH: usize = 6;
        let should_parse = json.starts_with('"') || json.len() <= MAX_INDENTED_BYTES;
        let parsed = if should_parse { Json::parse(json, MAX_INDENTED_DEPTH).ok() } else { None };
        let indented = match parsed {
            Some(Json::String(text)) => return Self::of_string(text),
            Some(value) => serde_json::to_string_pretty(&value).ok(),
            None => None,
        };
        let text = indented.unwrap_or_else(|| json.to_owned());
        Self { text, note: None, line_ends: LineEnds::Broken }
    }

    fn of_string(text: String) -> Self {
        let looks_like_json = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        let note = if text.trim().is_empty() {
            Some("blank text")
        } else {
            looks_like_json.then_some("as text")
        };
        Self { text, note, line_ends: LineEnds::MarkedAndBroken }
    }

    pub fn with_note(self, note: &'static str) -> Self {
        Self { note: Some(note), ..self }
    }

    pub fn block(&self) -> Markup {
        folded(&self.text, self.line_ends)
    }
}

pub fn count(number: i64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

/// A number with a comma between its thousands.
pub fn grouped(number: i64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// A duration in words. It is rounded down, so that nobody is promised time that they do not have.
pub fn roughly(length: Duration) -> String {
    match length.0 / 1000 {
        seconds @ ..120 => count(seconds.max(0), "second"),
        seconds @ ..7200 => count(seconds / 60, "minute"),
        seconds @ ..172_800 => count(seconds / 3600, "hour"),
        seconds => count(seconds / 86_400, "day"),
    }
}

/// A duration in words, in the largest unit of which it is a whole number above one.
pub fn exactly(length: Duration) -> String {
    let units = [(86_400_000, "day"), (3_600_000, "hour"), (60_000, "minute"), (1000, "second")];
    let unit = units.into_iter().find(|(size, _)| length.0 > *size && length.0 % size == 0);
    match unit {
        _ if length == Duration::minutes(60) => count(1, "hour"),
        Some((size, name)) => count(length.0 / size, name),
        None => length.to_string(),
    }
}

pub fn left(end: Time, now: Time) -> Markup {
    html! { time datetime=(end) title=(end) { (roughly(end - now)) " left" } }
}

pub fn ago(then: Time, now: Time) -> Markup {
    let age = now - then;
    let words = if age < Duration::seconds(1) { "just now".into() } else { roughly(age) + " ago" };
    html! { time datetime=(then) title=(then) { (words) } }
}

/// A time for the record: how long ago, and exactly when.
pub fn when(then: Time, now: Time) -> Markup {
    let exact = then.to_string().replace('T', " ");
    html! {
        (ago(then, now)) " " time datetime=(then) {
            "(" (exact.get(..16).unwrap_or(&exact)) " UTC)"
        }
    }
}

/// A time to the second, for matching with another system's log.
pub fn to_the_second(time: Time) -> Markup {
    let exact = time.to_string().replace('T', " ");
    html! { time datetime=(time) { (exact.get(..19).unwrap_or(&exact)) " UTC" } }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn what_cannot_be_seen_is_marked_and_text_cannot_imitate_a_mark() {
        assert_eq!(
            marked("a\u{202e}\u{200b}\n\n\u{a0}<mark>U+0041</mark>", LineEnds::MarkedAndBroken).0,
            "a<mark>U+202E U+200B</mark><mark class=\"line\">↵</mark><br>\
             <mark class=\"line\">↵</mark><br>\
             <mark>U+00A0</mark>&lt;mark&gt;U+0041&lt;/mark&gt;"
        );
    }

    #[test]
    fn a_text_that_looks_like_another_kind_of_value_says_that_it_is_text() {
        let notes = ["5", r#""5""#, r#""null""#, r#""[1]""#, r#"" ""#, r#""five""#]
            .map(|json| Readable::new(json).note);
        assert_eq!(
            notes,
            [None, Some("as text"), Some("as text"), Some("as text"), Some("blank text"), None]
        );
        assert_eq!(
            Readable::new("[123456789012345678901234567891]").text,
            "[\n  123456789012345678901234567891\n]"
        );
    }

    #[test]
    fn a_window_is_not_rounded() {
        let shown = ["24h", "60h", "150m", "7d"].map(|length| exactly(length.parse().unwrap()));
        assert_eq!(shown, ["24 hours", "60 hours", "150 minutes", "7 days"]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn a_block_holds_every_character_and_no_hidden_one(
            text in "[xé\n\t\u{202e}\u{e0041}<]{0,700}"
        ) {
            let shown = block(&text).0;
            prop_assert!(!shown.contains(needs_mark));
            let text_count = |c| text.matches(c).count();
            let without_ours = shown.replace("text", "");
            let forms = [
                ('x', "x"),
                ('é', "é"),
                ('\n', "↵"),
                ('\t', "U+0009"),
                ('\u{202e}', "U+202E"),
                ('\u{e0041}', "U+E0041"),
                ('<', "&lt;"),
            ];
            for (c, form) in forms {
                prop_assert_eq!(without_ours.matches(form).count(), text_count(c));
            }
        }
    }
}
