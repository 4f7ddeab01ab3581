//! Whether one JSON Schema accepts nothing that another refuses.
//!
//! That is undecidable by comparing keywords alone, so only the usual ways to tighten a schema are
//! recognized, and any other difference counts as loosening it.

use std::{cmp::Ordering, collections::BTreeSet};

use serde_json::Value;

use super::{Json, bounds::one_or_many, pointer_to, references::parts};

/// Keywords that accept and refuse nothing.
const ANNOTATIONS: [&str; 8] = [
    "$comment",
    "deprecated",
    "description",
    "example",
    "examples",
    "readOnly",
    "title",
    "writeOnly",
];
/// Keywords under which a tighter subschema can make the whole looser.
const INVERTING: [&str; 6] =
    ["not", "oneOf", "if", "contains", "unevaluatedItems", "unevaluatedProperties"];
/// Keywords that put a second schema on the same value, or on its members.
const COMBINING: [&str; 11] = [
    "$ref",
    "$dynamicRef",
    "$recursiveRef",
    "allOf",
    "anyOf",
    "oneOf",
    "if",
    "dependencies",
    "dependentSchemas",
    "patternProperties",
    "unevaluatedProperties",
];
const LOWER_BOUNDS: [&str; 5] =
    ["minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"];
const UPPER_BOUNDS: [&str; 5] =
    ["maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"];
const OTHER_ASSERTIONS: [&str; 5] = ["const", "format", "multipleOf", "pattern", "uniqueItems"];

/// What becomes of a name that a schema with `properties` does not declare.
#[derive(Clone, Copy, PartialEq)]
pub enum OtherNames {
    /// As in arguments.
    Refused,
    /// As in results, and by JSON Schema's own rules.
    Accepted,
}

/// The pointer of the first keyword by which `new` may accept more than `old`.
pub fn first_loosening(new: &Value, old: &Value, other_names: OtherNames) -> Option<String> {
    let has = |keywords: &[&str]| {
        let mut all = parts(new).chain(parts(old));
        all.any(|part| keywords.iter().any(|keyword| part.get(keyword).is_some()))
    };
    let has_references = has(&["$ref", "$dynamicRef", "$recursiveRef"]);
    // A reference can lead from under such a keyword to any subschema, or into an annotation.
    let leads_into_annotation = parts(new).chain(parts(old)).any(|part| {
        let steps =
            part["$ref"].as_str().into_iter().flat_map(|it| it.split('/').skip(1).step_by(2));
        steps.into_iter().any(|step| ANNOTATIONS.contains(&step))
    });
    if new != old && leads_into_annotation {
        return Some("/$ref".into());
    }
    let place = Place {
        may_tighten: !(has_references && has(&INVERTING)),
        is_alone: true,
        has_references,
        other_names,
    };
    place.compare(new, old).err()
}

/// What is known of the place of two subschemas in their documents.
#[derive(Clone, Copy)]
struct Place {
    /// Whether a tighter subschema here makes the whole no looser.
    may_tighten: bool,
    /// Whether no other subschema describes the same value. Together they would decide which names
    /// are declared.
    is_alone: bool,
    has_references: bool,
    other_names: OtherNames,
}

/// The error is the pointer of a keyword that may loosen.
type Compared = Result<(), String>;

impl Place {
    fn compare(mut self, new: &Value, old: &Value) -> Compared {
        if new == old {
            return Ok(());
        }
        let (Some(new_members), Some(old_members)) = (new.as_object(), old.as_object()) else {
            return Err(String::new());
        };
        let keywords: BTreeSet<&String> = new_members.keys().chain(old_members.keys()).collect();
        self.is_alone &= !keywords.iter().any(|keyword| COMBINING.contains(&keyword.as_str()));
        for keyword in keywords {
            let compared = self.compare_keyword(keyword, new, old);
            compared.map_err(|below| pointer_to("", keyword) + &below)?;
        }
        Ok(())
    }

    fn compare_keyword(self, keyword: &str, new_schema: &Value, old_schema: &Value) -> Compared {
        let new = new_schema.get(keyword);
        let old = old_schema.get(keyword);
        // An empty branch of a union takes any name, and one with an annotation does not.
        let is_annotation = ANNOTATIONS.contains(&keyword) && !is_empty(new_schema);
        if new == old || is_annotation {
            return Ok(());
        }
        let combined = Self { is_alone: false, ..self };
        let is_harmless = match (keyword, new, old) {
            ("properties", Some(new), Some(old)) => {
                return self.compare_named(new, old, |name| self.may_drop(name, new_schema, old));
            }
            ("$defs" | "definitions", Some(new), Some(old)) => {
                return combined.compare_named(new, old, |_| false);
            }
            ("items" | "additionalProperties", Some(new), Some(old)) if new.is_object() => {
                return self.compare(new, old);
            }
            ("allOf" | "anyOf", Some(new), Some(old)) => return combined.compare_listed(new, old),
            ("oneOf", Some(new), Some(old)) => {
                return Self { may_tighten: false, ..combined }.compare_listed(new, old);
            }
            ("enum" | "required" | "type", Some(new), Some(old))
                if is_within(new, old) && is_within(old, new) =>
            {
                true
            }
            _ => self.may_tighten && self.tightens(keyword, new, old, old_schema),
        };
        if is_harmless { Ok(()) } else { Err(String::new()) }
    }

    fn tightens(
        self,
        keyword: &str,
        new: Option<&Value>,
        old: Option<&Value>,
        old_schema: &Value,
    ) -> bool {
        // With `nullable`, what stands beside a reference applies in every draft. Without it, a
        // branch of a union may be empty.
        let has_more = old_schema.as_object().is_some_and(|members| members.len() > 1);
        let Some(new) = new else {
            return keyword == "nullable" && has_more && old_schema.get("$ref").is_none();
        };
        let is_bound = LOWER_BOUNDS.contains(&keyword) || UPPER_BOUNDS.contains(&keyword);
        match (keyword, old) {
            ("enum", Some(old)) => is_within(new, old),
            ("type", Some(old)) => is_within(new, old) || (new == "integer" && old == "number"),
            // A branch of a union that gains the type `object` takes any name.
            ("type", None) => self.is_alone && !self.has_references,
            ("additionalProperties", _) => *new == false && !self.has_references,
            // To require a name also declares it.
            ("required", _) => {
                let old_names = old.map_or(&[][..], one_or_many);
                let is_declared = |name: &Value| {
                    old_names.contains(name)
                        || name
                            .as_str()
                            .is_some_and(|it| old_schema["properties"].get(it).is_some())
                };
                old.is_none_or(|old| is_within(old, new))
                    && one_or_many(new).iter().all(is_declared)
            }
            (_, None) => is_bound || keyword == "enum" || OTHER_ASSERTIONS.contains(&keyword),
            (_, Some(old)) if LOWER_BOUNDS.contains(&keyword) => {
                order(new, old).is_some_and(Ordering::is_ge)
            }
            (_, Some(old)) => is_bound && order(new, old).is_some_and(Ordering::is_le),
        }
    }

    /// Whether a call that gives this property is refused once the property is gone, and no other
    /// call changes.
    fn may_drop(self, name: &str, new_schema: &Value, old_properties: &Value) -> bool {
        let is_closed = match new_schema.get("additionalProperties") {
            Some(more) => *more == false,
            None => self.other_names == OtherNames::Refused && !is_empty(&new_schema["properties"]),
        };
        let is_required = one_or_many(&new_schema["required"]).iter().any(|it| it == name);
        let has_default = parts(&old_properties[name]).any(|part| part.get("default").is_some());
        let is_plain = self.may_tighten && self.is_alone && !self.has_references;
        is_plain && is_closed && !is_required && !has_default
    }

    fn compare_named(self, new: &Value, old: &Value, may_drop: impl Fn(&str) -> bool) -> Compared {
        let (Some(new), Some(old)) = (new.as_object(), old.as_object()) else {
            return Err(String::new());
        };
        for name in new.keys().chain(old.keys()).collect::<BTreeSet<_>>() {
            let compared = match (new.get(name), old.get(name)) {
                (Some(new), Some(old)) => self.compare(new, old),
                (None, _) if may_drop(name) => Ok(()),
                _ => Err(String::new()),
            };
            compared.map_err(|below| pointer_to("", name) + &below)?;
        }
        Ok(())
    }

    fn compare_listed(self, new: &Value, old: &Value) -> Compared {
        let new = one_or_many(new);
        let old = one_or_many(old);
        if new.len() != old.len() {
            return Err(String::new());
        }
        for (index, (new, old)) in new.iter().zip(old).enumerate() {
            self.compare(new, old).map_err(|below| format!("/{index}{below}"))?;
        }
        Ok(())
    }
}

fn is_empty(schema: &Value) -> bool {
    schema.as_object().is_some_and(|members| members.is_empty())
}

fn is_within(some: &Value, all: &Value) -> bool {
    one_or_many(some).iter().all(|item| one_or_many(all).contains(item))
}

fn order(one: &Value, other: &Value) -> Option<Ordering> {
    let exact = |value| Json::from_serde(value).as_number()?.to_amount();
    Some(exact(one)?.cmp(&exact(other)?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn first_loosening(new: &Value, old: &Value) -> Option<String> {
        super::first_loosening(new, old, OtherNames::Refused)
    }

    fn object(properties: Value) -> Value {
        json!({"type": "object", "properties": properties})
    }

    #[test]
    fn the_usual_tightenings_are_recognized_and_their_reverses_are_not() {
        let pairs = [
            (json!({"maximum": 5}), json!({"maximum": 5.5})),
            (json!({"minLength": 2}), json!({"minLength": 1})),
            (json!({"type": "string", "pattern": "^a"}), json!({"type": "string"})),
            (json!({"enum": ["a"]}), json!({"enum": ["b", "a"]})),
            (json!({"type": "string"}), json!({"type": ["string", "null"]})),
            (json!({"type": "string"}), json!({"type": "string", "nullable": true})),
            (json!({"items": {"maximum": 1}}), json!({"items": {"maximum": 2}})),
            (object(json!({"a": {}})), object(json!({"a": {}, "b": {}}))),
            (json!({"properties": {"a": {}}, "required": ["a"]}), json!({"properties": {"a": {}}})),
        ];
        for (tight, loose) in pairs {
            let tight = object(json!({"x": tight}));
            let loose = object(json!({"x": loose}));
            assert_eq!(first_loosening(&tight, &loose), None, "{tight}");
            assert!(first_loosening(&loose, &tight).unwrap().starts_with("/properties/x/"));
        }
    }

    #[test]
    fn a_property_that_a_result_no_longer_declares_may_hold_anything() {
        let new = object(json!({"a": {}}));
        let old = object(json!({"a": {}, "b": {"type": "string"}}));
        assert!(super::first_loosening(&new, &old, OtherNames::Accepted).is_some());
    }

    #[test]
    fn order_and_annotations_make_no_difference() {
        let one = json!({"required": ["a", "b"], "properties": {"a": {"enum": [1, 2]}}});
        let other = json!({
            "required": ["b", "a"],
            "properties": {"a": {"enum": [2, 1], "description": "A"}},
        });
        assert_eq!(first_loosening(&one, &other), None);
        assert_eq!(first_loosening(&other, &one), None);
    }

    #[test]
    fn what_only_looks_tighter_is_not() {
        let pairs = [
            (json!({"not": {"maximum": 1}}), json!({"not": {"maximum": 2}})),
            (json!({"oneOf": [{"maximum": 1}, {}]}), json!({"oneOf": [{"maximum": 2}, {}]})),
            (
                json!({"not": {"$ref": "#/$defs/A"}, "$defs": {"A": {"maximum": 1}}}),
                json!({"not": {"$ref": "#/$defs/A"}, "$defs": {"A": {"maximum": 2}}}),
            ),
            (object(json!({})), object(json!({"a": {}}))),
            (object(json!({"a": {}})), object(json!({"a": {}, "b": {"default": 1}}))),
            (json!({"properties": {"a": {}}, "required": ["b"]}), json!({"properties": {"a": {}}})),
            (
                json!({"$ref": "#/A", "maximum": 5}),
                json!({"$ref": "#/A", "maximum": 5, "nullable": true}),
            ),
            (json!({"default": 1}), json!({"default": 2})),
            (json!({"anyOf": [{}]}), json!({"anyOf": [{"title": "A"}]})),
            (object(json!({"title": {"maximum": 2}})), object(json!({"title": {"maximum": 1}}))),
        ];
        for (new, old) in pairs {
            assert!(first_loosening(&new, &old).is_some(), "{new}");
        }
    }
}
