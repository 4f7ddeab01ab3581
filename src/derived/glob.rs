//! A glob that may hold `{user}`.
//!
//! Compiling a glob costs more than a whole call. So a `{user}` before its first wildcard is
//! compared as text, and only a `{user}` after a wildcard makes a call compile anything.

use std::borrow::Cow;

use globset::{GlobBuilder, GlobMatcher};

use super::folding::{decodings, fold};

pub const USER: &str = "{user}";
const SYNTAX: [char; 7] = ['*', '?', '[', ']', '{', '}', ','];

/// Whether `*` stops at a slash.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stars {
    WithinSegment,
    Anywhere,
}

#[derive(Debug)]
pub struct Glob {
    /// Plain texts, with the user's id between each two.
    lead: Vec<String>,
    rest: Rest,
}

/// What follows the lead.
#[derive(Clone, Debug)]
enum Rest {
    /// `/**`, the usual ending, which needs no matcher.
    Folder,
    Compiled(Matchers),
    /// It holds `{user}`, so each call compiles it.
    Text(String, Stars),
}

/// A text must match one of these.
#[derive(Clone, Debug)]
struct Matchers {
    any: Vec<GlobMatcher>,
    /// What every match holds. Most texts lack it, and so need no matcher.
    literal: String,
}

/// A glob with a user's id in place.
pub struct UsersGlob<'a> {
    lead: Cow<'a, str>,
    rest: Cow<'a, Rest>,
}

impl Glob {
    pub fn new(pattern: &str, stars: Stars) -> Result<Self, String> {
        let plain_length =
            pattern.replace(USER, &"_".repeat(USER.len())).find(['*', '?', '[', '{']);
        let plain = &pattern[..plain_length.unwrap_or(pattern.len())];
        let (lead, rest) = pattern.split_at(plain.rfind(USER).map_or(0, |at| at + USER.len()));
        check_syntax(pattern)?;
        let matchers = compile(&rest.replace(USER, "user"), stars)?;
        let (lead, rest) = match pattern.strip_suffix("/**") {
            Some(folder) if folder.len() < plain.len() && stars == Stars::WithinSegment => {
                (folder, Rest::Folder)
            }
            _ if rest.contains(USER) => (lead, Rest::Text(rest.to_owned(), stars)),
            _ => (lead, Rest::Compiled(matchers)),
        };
        Ok(Self { lead: lead.split(USER).map(str::to_owned).collect(), rest })
    }

    /// The glob for folded values.
    pub fn folded(pattern: &str, stars: Stars) -> Result<Self, String> {
        let mut folded = String::new();
        for piece in pattern.split_inclusive(SYNTAX) {
            let plain = piece.trim_end_matches(SYNTAX);
            let decoded = decodings(plain).last();
            folded.push_str(&globset::escape(&fold(decoded.as_deref().unwrap_or(plain))));
            folded.push_str(&piece[plain.len()..]);
        }
        Self::new(&folded, stars)
    }

    pub fn has_user(&self) -> bool {
        self.lead.len() > 1 || matches!(self.rest, Rest::Text(..))
    }

    /// `None` if the id is too long to compile.
    pub fn for_user(&self, user: &str) -> Option<UsersGlob<'_>> {
        let rest = match &self.rest {
            Rest::Text(text, stars) => {
                let escaped = globset::escape(user).replace(',', "[,]");
                Cow::Owned(Rest::Compiled(compile(&text.replace(USER, &escaped), *stars).ok()?))
            }
            rest => Cow::Borrowed(rest),
        };
        let lead = match self.lead.as_slice() {
            [plain] => plain.into(),
            pieces => pieces.join(user).into(),
        };
        Some(UsersGlob { lead, rest })
    }
}

impl UsersGlob<'_> {
    pub fn matches(&self, text: &str) -> bool {
        let Some(rest) = text.strip_prefix(&*self.lead) else { return false };
        match &*self.rest {
            Rest::Folder => rest.is_empty() || rest.starts_with('/'),
            Rest::Compiled(Matchers { any, literal }) => {
                rest.contains(literal) && any.iter().any(|matcher| matcher.is_match(rest))
            }
            Rest::Text(..) => false,
        }
    }
}

/// Refuses what the library would take, but not as its author means it.
fn check_syntax(pattern: &str) -> Result<(), String> {
    for braces in pattern.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)) {
        if braces != "user"
            && !braces.is_empty()
            && !braces.contains(',')
            && !braces.starts_with(']')
        {
            return Err(format!("{{{braces}}} is no placeholder; the only one is {USER}"));
        }
    }
    let mut classes = pattern.split('[').skip(1).filter_map(|rest| Some(rest.split_once(']')?.0));
    if classes.any(|class| !class.is_ascii() || class.contains(USER)) {
        return Err("[…] holds only ASCII characters; write {a,b} for others".into());
    }
    if pattern.contains("/**,") || pattern.contains("/**}") {
        return Err("/** within braces would miss the folder itself; write {a,b}/**".into());
    }
    if pattern.contains("{user}**") {
        return Err("** must follow a slash".into());
    }
    Ok(())
}

fn compile(pattern: &str, stars: Stars) -> Result<Matchers, String> {
    let before_choices = pattern.split(['[', ']', '{', '}']).next().unwrap_or_default();
    let literal = before_choices.split(['*', '?', '/']).max_by_key(|piece| piece.len());
    Ok(Matchers { any: matchers(pattern, stars)?, literal: literal.unwrap_or_default().to_owned() })
}

fn matchers(pattern: &str, stars: Stars) -> Result<Vec<GlobMatcher>, String> {
    let is_segmented = stars == Stars::WithinSegment;
    let build = |pattern: &str| {
        let mut builder = GlobBuilder::new(pattern);
        builder.literal_separator(is_segmented).backslash_escape(false).empty_alternates(true);
        let glob = builder.build().map_err(|error| error.kind().to_string())?;
        Ok::<_, String>(glob.compile_matcher())
    };
    if !is_segmented {
        return Ok(vec![build(pattern)?]);
    }
    let pattern = keep_classes_from_slashes(pattern)?;
    let mut matchers = vec![build(&pattern)?];
    // `DIR/**` covers `DIR` itself.
    if pattern.ends_with("/**") {
        matchers.push(build(pattern.trim_end_matches("/**"))?);
    }
    Ok(matchers)
}

/// Puts a slash first in each "any character but these", which would otherwise take one in.
fn keep_classes_from_slashes(pattern: &str) -> Result<String, String> {
    // These two are plain characters only in the first place, or for `-` the last.
    let needs_first_place = |class: &str| class.starts_with(['-', ']']) && !class.starts_with("-]");
    let mut classes = pattern.split("[!").skip(1).chain(pattern.split("[^").skip(1));
    if classes.any(needs_first_place) {
        return Err("[!…] cannot begin with ] or -; put - last, as in [!_-]".into());
    }
    Ok(pattern.replace("[!", "[!/").replace("[^", "[^/"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn whatever_matches_a_glob_holds_its_literal(
            pattern in r"(a|b|ab|/|,|\\|\*|\?|\*\*/|/\*\*|\[ab\]|\[!a\]|\{a,bb\}){1,4}",
            texts in prop::collection::vec(r"[ab/,\\]{0,4}", 200),
        ) {
            for stars in [Stars::WithinSegment, Stars::Anywhere] {
                let Ok(Matchers { any, literal }) = compile(&pattern, stars) else { continue };
                for text in texts.iter().filter(|text| any.iter().any(|it| it.is_match(text))) {
                    prop_assert!(text.contains(&literal), "{text:?} lacks {literal:?}");
                }
            }
        }
    }
}
