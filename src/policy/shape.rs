//! The Cedar type that a JSON Schema gives its values.
//!
//! A shape may be narrower than the schema, since a value that does not fit its shape is refused
//! where a policy reads it. It must never call an argument present that can be absent, or closed an
//! object that can hold more.

use std::collections::{BTreeMap, BTreeSet};

use crate::json::Json;

/// The Cedar type of a JSON value.
#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Bool,
    Long,
    Decimal,
    String,
    Set(Box<Shape>),
    Record(RecordShape),
    Opaque(Opaque),
    /// Policies ask only whether the value is there.
    Presence,
    /// Policies ask for a name that the schema does not declare, and were checked as if no call
    /// could have it.
    Undeclared,
}

impl Shape {
    pub(super) fn has_defaults(&self) -> bool {
        match self {
            Self::Record(record) => record.has_defaults(),
            Self::Set(element) => element.has_defaults(),
            shape => *shape == Self::Opaque(Opaque::MixedUnionWithDefaults),
        }
    }

    fn fill_defaults(&self, value: &mut Json) {
        match (self, value) {
            (Self::Record(record), value) => record.fill_defaults(value),
            (Self::Set(element), Json::Array(items)) => {
                for item in items {
                    element.fill_defaults(item);
                }
            }
            _ => {}
        }
    }

    fn room_after_defaults(&self, value: &Json, room: usize) -> Option<usize> {
        match (self, value) {
            (Self::Record(record), value) => record.room_after_defaults(value, room),
            (Self::Set(element), Json::Array(items)) => {
                items.iter().try_fold(room, |room, item| element.room_after_defaults(item, room))
            }
            _ => Some(room),
        }
    }
}

impl Field {
    /// The default that is filled in when the member is left out.
    fn fixed_default(&self) -> Option<&Json> {
        self.default.as_ref().filter(|_| !self.default_varies)
    }
}

/// The reason why Cedar has no type for a value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opaque {
    FreeForm,
    OnlyNull,
    MixedUnion,
    /// A mixed union with defaults inside, which apply only to some of its values.
    MixedUnionWithDefaults,
    Recursive,
    Tuple,
}

impl Opaque {
    pub fn describe(self) -> &'static str {
        match self {
            Self::FreeForm => "is free-form",
            Self::OnlyNull => "is always null",
            Self::MixedUnion | Self::MixedUnionWithDefaults => "is a union of different types",
            Self::Recursive => "is recursive or nested too deeply",
            Self::Tuple => "is a tuple",
        }
    }
}

/// The Cedar type of a JSON object, such as a tool's arguments.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecordShape {
    pub(super) fields: BTreeMap<String, Field>,
    pub(super) required: BTreeSet<String>,
    /// Whether the schema allows names that it does not declare, if it says so explicitly.
    pub(super) allows_more: Option<bool>,
    /// Whether the schema has any `properties`.
    pub(super) lists_names: bool,
}

/// The type of one member of an object, and what null or an omitted value means for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub shape: Shape,
    pub nullable: bool,
    pub default: Option<Json>,
    /// Whether the default depends on the other arguments.
    pub default_varies: bool,
}

impl RecordShape {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.keys().map(String::as_str)
    }

    pub fn fields(&self) -> &BTreeMap<String, Field> {
        &self.fields
    }

    pub fn requires(&self, name: &str) -> bool {
        self.required.contains(name)
    }

    pub fn declares(&self, name: &str) -> bool {
        self.fields.contains_key(name)
    }

    pub fn has_defaults(&self) -> bool {
        self.fields.values().any(|it| it.default.is_some() || it.shape.has_defaults())
    }

    /// Fills in the default of each omitted name, at any depth.
    pub fn with_defaults(&self, mut value: Json) -> Json {
        self.fill_defaults(&mut value);
        value
    }

    fn fill_defaults(&self, value: &mut Json) {
        let Json::Object(members) = value else { return };
        for (name, field) in &self.fields {
            if let Some(default) = field.fixed_default()
                && !members.contains_key(name)
            {
                members.insert(name.clone(), default.clone());
            }
            if let Some(member) = members.get_mut(name) {
                field.shape.fill_defaults(member);
            }
        }
    }

    /// What is left of `room` bytes once the value's text has grown by its defaults. `None` if they
    /// do not fit, which is found without filling them in.
    pub fn room_after_defaults(&self, value: &Json, mut room: usize) -> Option<usize> {
        const PUNCTUATION: usize = r#","":"#.len();
        let Json::Object(members) = value else { return Some(room) };
        for (name, field) in &self.fields {
            let member = match (members.get(name), field.fixed_default()) {
                (Some(given), _) => given,
                (None, Some(default)) => {
                    room =
                        room.checked_sub(name.len() + default.to_string().len() + PUNCTUATION)?;
                    default
                }
                (None, None) => continue,
            };
            room = field.shape.room_after_defaults(member, room)?;
        }
        Some(room)
    }

    pub(super) fn defaults(&self) -> BTreeMap<String, Json> {
        let fields = self.fields.iter();
        fields.filter_map(|(name, it)| Some((name.clone(), it.fixed_default()?.clone()))).collect()
    }

    /// Whether the object may hold names that are not declared.
    pub fn is_open(&self) -> bool {
        self.allows_more.unwrap_or(!self.lists_names)
    }

    /// Whether the schema says nothing at all of its members, as that of a tool without arguments.
    pub(super) fn is_silent(&self) -> bool {
        self.fields.is_empty() && self.allows_more.is_none()
    }

    /// Whether policies find the member in every valid value: it is required, or has a default.
    pub fn always_has(&self, name: &str) -> bool {
        let field = self.fields.get(name);
        field.is_some_and(|field| {
            !field.nullable && (field.default.is_some() || self.required.contains(name))
        })
    }

    /// Whether the two records are alike in the members called `names`.
    pub(super) fn agrees_on<'a>(
        &self,
        other: &Self,
        mut names: impl Iterator<Item = &'a String>,
    ) -> bool {
        let agree = |name: &String| {
            self.fields.get(name) == other.fields.get(name)
                && self.always_has(name) == other.always_has(name)
        };
        self.is_open() == other.is_open() && names.all(agree)
    }

    /// Makes the record that policies see. If they use it `whole`, it may hold no other names.
    pub(super) fn projected(fields: BTreeMap<String, Field>, whole: bool) -> Self {
        Self { fields, allows_more: Some(!whole), ..Self::default() }
    }
}
