//! Holding a value against a pattern. The strict match is for allow-lists and the generous one for
//! deny-lists, so that each errs toward refusal.

use std::{borrow::Cow, cell::OnceCell};

use url::Url;

use super::{
    Kind, command, email,
    folding::{fold, foldings},
    glob::{Glob, Stars, USER, UsersGlob},
    path::{self, Anchor},
    url::{self as web, Origin},
};

/// One argument, read as its type says.
pub struct Subject {
    value: Value,
    /// The forms that a generous glob is held against. Made when the first one needs them.
    generous: OnceCell<Vec<String>>,
}

enum Value {
    Path(String, Anchor),
    /// With its other reading, if its host has one.
    Url(Url, Option<Url>),
    Command(Vec<String>),
    Email(String),
    Text(String),
}

impl Subject {
    /// The error says what to send in its place.
    pub fn read(kind: Kind, text: &str) -> Result<Self, String> {
        let value = match kind {
            Kind::Path | Kind::RelativePath => {
                Value::Path(path::read(text, anchor(kind))?, anchor(kind))
            }
            Kind::Url => {
                let url = web::read(text)?;
                let folded = web::with_folded_host(&url);
                Value::Url(url, folded)
            }
            Kind::Command => Value::Command(command::read(text)?),
            Kind::Email => Value::Email(email::read(text)?),
            _ => Value::Text(text.to_owned()),
        };
        Ok(Self { value, generous: OnceCell::new() })
    }

    pub fn into_normal_form(self) -> String {
        match self.value {
            Value::Path(text, _) | Value::Email(text) | Value::Text(text) => text,
            Value::Url(url, _) => url.into(),
            Value::Command(words) => command::join(&words),
        }
    }

    /// What a strict glob is held against.
    fn text(&self) -> &str {
        match &self.value {
            Value::Path(text, _) | Value::Email(text) | Value::Text(text) => text,
            Value::Url(url, _) => url.path(),
            Value::Command(_) => "",
        }
    }

    fn generous_forms(&self) -> &[String] {
        self.generous.get_or_init(|| match &self.value {
            Value::Path(text, anchor) => path::generous_forms(text, *anchor),
            Value::Url(url, _) => {
                // Java's servers drop what follows `;` in a segment.
                let bare = url.path().split('/').filter_map(|segment| segment.split(';').next());
                let bare = bare.collect::<Vec<_>>().join("/");
                let mut forms = path::generous_forms(url.path(), Anchor::Absolute);
                if bare != url.path() {
                    forms.extend(path::generous_forms(&bare, Anchor::Absolute));
                }
                forms
            }
            Value::Email(address) => {
                let folded = email::with_folded_domain(address);
                folded.iter().chain([address]).flat_map(|it| foldings(it)).collect()
            }
            _ => foldings(self.text()),
        })
    }
}

/// One entry of a list in `patterns`.
#[derive(Debug)]
pub struct Pattern {
    /// As it was written.
    pub text: String,
    kind: Kind,
    /// For a URL.
    origin: Option<Origin>,
    /// For a URL: whether its path is meant to hold `%2F`, as some APIs' do.
    has_encoded_slash: bool,
    /// `None` matches any text.
    strict: Option<Glob>,
    generous: Option<Glob>,
    /// For a command: its leading words.
    words: Vec<String>,
}

impl Pattern {
    /// The error says what is wrong with it.
    pub fn read(kind: Kind, text: &str) -> Result<Self, String> {
        let mut pattern = Self {
            text: text.to_owned(),
            kind,
            origin: None,
            has_encoded_slash: false,
            strict: None,
            generous: None,
            words: Vec::new(),
        };
        match kind {
            Kind::Path | Kind::RelativePath => {
                pattern.set_path(&path::read_pattern(text, anchor(kind))?)?
            }
            Kind::Url => {
                let (origin, glob) = Origin::split(text)?;
                pattern.origin = Some(origin);
                if let Some(glob) = glob {
                    let normal = path::read_pattern(glob, Anchor::Absolute)?;
                    pattern.set_path(&normal)?;
                    pattern.has_encoded_slash = web::has_encoded_slash(glob);
                    pattern.strict =
                        Some(Glob::new(&web::encode_for_path(glob), Stars::WithinSegment)?);
                    // Whoever denies `https://example.com/` means the site.
                    pattern.generous = pattern.generous.filter(|_| normal != "/");
                }
            }
            Kind::Command => {
                let words = command::read(text);
                pattern.words =
                    words.map_err(|_| "write only a command's leading words, with no *")?;
            }
            Kind::Email => pattern.set_text(&email::read_pattern(text)?)?,
            _ => pattern.set_text(text)?,
        }
        Ok(pattern)
    }

    fn set_path(&mut self, glob: &str) -> Result<(), String> {
        self.strict = Some(Glob::new(glob, Stars::WithinSegment)?);
        self.generous = Some(Glob::folded(&path::trim_pattern(glob), Stars::WithinSegment)?);
        Ok(())
    }

    fn set_text(&mut self, glob: &str) -> Result<(), String> {
        self.strict = Some(Glob::new(glob, Stars::Anywhere)?);
        self.generous = Some(Glob::folded(glob, Stars::Anywhere)?);
        Ok(())
    }

    pub fn for_user<'a>(&'a self, user: &'a str) -> Bound<'a> {
        Bound { pattern: self, user, strict: OnceCell::new(), generous: OnceCell::new() }
    }
}

/// A pattern for one user's call. Each glob gets the user's id when it is first needed.
pub struct Bound<'a> {
    pattern: &'a Pattern,
    user: &'a str,
    strict: OnceCell<Option<UsersGlob<'a>>>,
    generous: OnceCell<Option<UsersGlob<'a>>>,
}

impl Bound<'_> {
    pub fn matches_strictly(&self, subject: &Subject) -> bool {
        match (&subject.value, &self.pattern.origin) {
            (Value::Command(words), _) => self.begins(words, |_, wanted, given| wanted == given),
            (Value::Url(url, _), Some(origin)) => {
                let merged = web::with_merged_slashes(url.path());
                let merged = merged.filter(|_| !self.pattern.has_encoded_slash);
                origin.is_origin_of(url)
                    && self.has_strict_text(url.path())
                    && merged.is_none_or(|path| self.has_strict_text(&path))
            }
            _ => self.has_strict_text(subject.text()),
        }
    }

    /// Whatever matches strictly does so generously too.
    pub fn matches_generously(&self, subject: &Subject) -> bool {
        match (&subject.value, &self.pattern.origin) {
            (Value::Command(words), _) => self.begins(words, is_generously_the_same_word),
            (Value::Url(url, folded), Some(origin))
                if !folded.iter().chain([url]).any(|it| origin.has_host_of(it)) =>
            {
                false
            }
            _ => self.has_strict_text(subject.text()) || self.has_generous_text(subject),
        }
    }

    fn has_strict_text(&self, text: &str) -> bool {
        let Some(glob) = &self.pattern.strict else { return true };
        let bind = || match glob.has_user() {
            true => glob.for_user(&self.strict_user()?),
            false => glob.for_user(""),
        };
        self.strict.get_or_init(bind).as_ref().is_some_and(|glob| glob.matches(text))
    }

    /// The user's id as a value would hold it. `None` if it could lead somewhere else.
    fn strict_user(&self) -> Option<Cow<'_, str>> {
        let user = self.user;
        match self.pattern.kind {
            Kind::Path | Kind::RelativePath => path::is_plain_segment(user).then_some(user.into()),
            Kind::Url if !path::is_plain_segment(user) || user.contains('%') => None,
            Kind::Url => Some(web::encode_for_path(user).into()),
            Kind::Email => Some(email::read(user).map_or(user.into(), Cow::Owned)),
            _ => Some(user.into()),
        }
    }

    fn has_generous_text(&self, subject: &Subject) -> bool {
        let Some(glob) = &self.pattern.generous else { return true };
        let bind = || match (glob.has_user(), self.pattern.kind) {
            (false, _) => glob.for_user(""),
            (true, Kind::Email | Kind::Text) => glob.for_user(&fold(&self.strict_user()?)),
            (true, _) => glob.for_user(path::trim_segment(&fold(self.user))),
        };
        // A deny-list that cannot be built for this user denies.
        let Some(glob) = self.generous.get_or_init(bind) else { return true };
        subject.generous_forms().iter().any(|form| glob.matches(form))
    }

    /// Whether a command begins with the pattern's words. `is_same` is also told each word's index.
    fn begins(&self, command: &[String], is_same: fn(usize, &str, &str) -> bool) -> bool {
        let wanted = &self.pattern.words;
        let mut pairs = wanted.iter().zip(command).enumerate();
        wanted.len() <= command.len()
            && pairs.all(|(index, (wanted, given))| {
                is_same(index, &wanted.replace(USER, self.user), given)
            })
    }
}

/// A program is the same in any folder.
fn is_generously_the_same_word(index: usize, wanted: &str, given: &str) -> bool {
    let bare = |word: &str| match index {
        0 => path::trim_segment(word.rsplit(['/', '\\']).next().unwrap_or(word)).to_owned(),
        _ => word.to_owned(),
    };
    let wanted = bare(&fold(wanted));
    foldings(given).iter().any(|given| bare(given) == wanted)
}

fn anchor(kind: Kind) -> Anchor {
    if kind == Kind::Path { Anchor::Absolute } else { Anchor::Relative }
}
