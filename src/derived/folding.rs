//! The spellings that some program would take for the same text. A deny-list matches all of them.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;

use crate::model::text::is_hidden;

/// Servers in a row may each decode once.
const MAX_DECODINGS: usize = 4;

/// The text without its letter case, its Unicode form and its invisible characters.
pub fn fold(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        let has_capital = text.bytes().any(|byte| byte.is_ascii_uppercase());
        return if has_capital { text.to_ascii_lowercase().into() } else { text.into() };
    }
    let shown = text.nfkd().filter(|c| c.is_ascii() || !is_hidden(*c));
    // By way of capitals, "ß" and "ss" are one, and so are "ı" and "i".
    let lower = shown.flat_map(char::to_lowercase).flat_map(char::to_uppercase);
    lower.flat_map(char::to_lowercase).nfkc().collect::<String>().into()
}

/// A domain in punycode as IDNA 2003 reads it, for which "ß" is "ss". `None` if it is plain ASCII.
pub fn fold_domain(domain: &str) -> Option<String> {
    let unicode = domain.contains("xn--").then(|| url::quirks::domain_to_unicode(domain))?;
    Some(fold(&unicode).into_owned())
}

/// The text after each round of percent-decoding that changes it.
pub fn decodings(text: &str) -> impl Iterator<Item = String> {
    let decode = |text: &str| {
        let decoded = percent_decode_str(text).decode_utf8_lossy();
        (decoded != text).then(|| decoded.into_owned())
    };
    std::iter::successors(decode(text), move |last| decode(last)).take(MAX_DECODINGS)
}

/// The text as it is, and each of its decodings, folded.
pub fn foldings(text: &str) -> Vec<String> {
    let decoded = decodings(text).map(|decoded| fold(&decoded).into_owned());
    [fold(text).into_owned()].into_iter().chain(decoded).collect()
}
