//! The users that the bundle describes. There may be a whole company of them, so they are kept as
//! plain names, and one becomes a Cedar entity only when a policy looks at it.

use std::collections::BTreeSet;

use cedar_policy_core::ast::{Entity, Literal, PartialValue, Value, ValueKind};

use super::names::id_of;
use crate::json::Json;

/// The users that the bundle describes, by id.
pub type Directory = foldhash::HashMap<Box<str>, Listing>;

/// The groups and tags that the bundle gives one user.
#[derive(Default)]
pub struct Listing {
    pub groups: Box<[Box<str>]>,
    pub tags: Box<[(Box<str>, Box<str>)]>,
}

impl Listing {
    /// Reads a user's id and listing without Cedar's parser, which takes ten times as long. Returns
    /// `None` for anything but the usual spelling, which needs no further check.
    pub fn read_plain(item: &Json) -> Option<(&str, Self)> {
        let mut id = None;
        let mut listing = Self::default();
        for (key, value) in item.as_object()? {
            match key.as_str() {
                "uid" => id = Some(plain_id(value, "User")?),
                "attrs" if value.as_object()?.is_empty() => {}
                "parents" => {
                    let group = |parent| plain_id(parent, "Group").map(Box::from);
                    listing.groups = value.as_array()?.iter().map(group).collect::<Option<_>>()?;
                }
                "tags" => {
                    let tag = |(name, value): (&String, &Json)| {
                        Some((name.as_str().into(), value.as_str()?.into()))
                    };
                    listing.tags = value.as_object()?.iter().map(tag).collect::<Option<_>>()?;
                }
                _ => return None,
            }
        }
        Some((id?, listing))
    }

    /// Whether the two hold the same, in any order.
    pub fn is_like(&self, other: &Self) -> bool {
        BTreeSet::from_iter(&self.groups) == BTreeSet::from_iter(&other.groups)
            && BTreeSet::from_iter(&self.tags) == BTreeSet::from_iter(&other.tags)
    }

    /// Makes the listing of a user that fits the schema: its parents are groups, its tags strings.
    pub fn of(user: &Entity) -> Self {
        let tags = user.tags().filter_map(|(name, value)| match value {
            PartialValue::Value(Value { value: ValueKind::Lit(Literal::String(text)), .. }) => {
                Some((name.as_str().into(), text.as_str().into()))
            }
            _ => None,
        });
        Self {
            groups: user.ancestors().map(|group| id_of(group).into()).collect(),
            tags: tags.collect(),
        }
    }
}

fn plain_id<'a>(uid: &'a Json, entity_type: &str) -> Option<&'a str> {
    if uid.as_object()?.len() != 2 || uid.get("type")?.as_str()? != entity_type {
        return None;
    }
    uid.get("id")?.as_str()
}
