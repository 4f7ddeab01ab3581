//! What a JSON Schema makes certain of the values at one place in a document.
//!
//! A proof may rest on all that is said here, so a keyword that might not apply is left out.

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};
use serde_json::Value;

use super::{
    Json,
    references::{parts, referenced},
};

/// References can share subschemas, or lead in a circle.
const MAX_APPLIED: usize = 200;

/// The subschemas that every value at one place satisfies, unless it is null.
#[derive(Clone)]
pub struct Bounds<'a> {
    root: &'a Value,
    /// False where an `$id` could give a reference another base.
    follows_references: bool,
    applied: Vec<&'a Value>,
    /// Whether null gets past one of them.
    has_way_for_null: bool,
}

impl<'a> Bounds<'a> {
    pub(super) fn of(root: &'a Value) -> Self {
        let has_id = |part: &Value| part["$id"].is_string() || part["id"].is_string();
        let follows_references = !parts(root).skip(1).any(has_id);
        let empty = Self { root, follows_references, applied: Vec::new(), has_way_for_null: false };
        empty.applying([root])
    }

    /// Those of an object's member.
    pub fn member(&self, name: &str) -> Self {
        self.applying(self.applied.iter().filter_map(|schema| schema["properties"].get(name)))
    }

    /// Those of each item of a list.
    pub fn items(&self) -> Self {
        let plain = self.applied.iter().filter(|schema| schema.get("prefixItems").is_none());
        self.applying(plain.map(|schema| &schema["items"]))
    }

    /// Whether every value but null has one of these JSON Schema types.
    pub fn has_type(&self, names: &[&str]) -> bool {
        let is_named = |name: &Value| name == "null" || names.iter().any(|it| name == it);
        self.values_of("type").any(|types| one_or_many(types).iter().all(is_named))
    }

    pub fn refuses_null(&self) -> bool {
        let by_type =
            self.values_of("type").any(|it| !one_or_many(it).iter().any(|it| it == "null"));
        let by_choices = self.choices().is_some_and(|choices| !choices.contains(&Json::Null));
        !self.has_way_for_null && (by_type || by_choices)
    }

    /// Every value that is accepted, and perhaps more, if the schema lists them.
    pub fn choices(&self) -> Option<Vec<Json>> {
        let constant = self.values_of("const").next().filter(|_| !self.is_draft("draft-04"));
        let listed = self.values_of("enum").find_map(Value::as_array);
        let choices = constant.map(std::slice::from_ref).or(listed.map(Vec::as_slice))?;
        Some(choices.iter().map(Json::from_serde).collect())
    }

    /// The least number that has so many decimal places, in units of the last one.
    pub fn least(&self, places: u32) -> Option<i128> {
        let inclusive = self.scaled("minimum", places, RoundingMode::Ceiling);
        let exclusive = self.scaled("exclusiveMinimum", places, RoundingMode::Floor);
        inclusive.chain(exclusive.map(|bound| bound.saturating_add(1))).max()
    }

    /// The greatest such number.
    pub fn greatest(&self, places: u32) -> Option<i128> {
        let inclusive = self.scaled("maximum", places, RoundingMode::Floor);
        let exclusive = self.scaled("exclusiveMaximum", places, RoundingMode::Ceiling);
        inclusive.chain(exclusive.map(|bound| bound.saturating_sub(1))).min()
    }

    /// The greatest value of a keyword such as `minItems`, or zero.
    pub fn least_count(&self, keyword: &str) -> usize {
        let counts = self.values_of(keyword).filter_map(|count| count.as_u64()?.to_usize());
        counts.max().unwrap_or(0)
    }

    /// What each of the subschemas has for a keyword.
    pub fn values_of(&self, keyword: &str) -> impl Iterator<Item = &'a Value> {
        self.applied.iter().filter_map(move |schema| schema.get(keyword))
    }

    fn scaled(&self, keyword: &str, places: u32, mode: RoundingMode) -> impl Iterator<Item = i128> {
        self.values_of(keyword).filter_map(move |bound| {
            let bound = Json::from_serde(bound).as_number()?.to_amount()?;
            (bound * BigDecimal::from(10_i64.pow(places))).with_scale_round(0, mode).to_i128()
        })
    }

    fn applying(&self, schemas: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut bounds = Self { applied: Vec::new(), has_way_for_null: false, ..*self };
        let mut pending: Vec<&Value> = schemas.into_iter().collect();
        for _ in 0..MAX_APPLIED {
            let Some(schema) = pending.pop() else { break };
            bounds.has_way_for_null |= schema["nullable"] == true;
            if let Some(reference) = schema["$ref"].as_str() {
                if self.follows_references && reference.starts_with("#/") {
                    pending.extend(referenced(self.root, schema).ok().flatten());
                }
                // Up to draft 7, all that stands beside a reference is ignored.
                if self.is_draft("draft-0") {
                    continue;
                }
            }
            // It may be of another draft.
            if schema.get("$schema").is_some() && !std::ptr::eq(schema, self.root) {
                continue;
            }
            bounds.applied.push(schema);
            pending.extend(schema["allOf"].as_array().into_iter().flatten());
            if let Some(branch) = only_branch_but_null(schema) {
                bounds.has_way_for_null = true;
                pending.push(branch);
            }
        }
        bounds
    }

    fn is_draft(&self, name: &str) -> bool {
        self.root["$schema"].as_str().is_some_and(|draft| draft.contains(name))
    }
}

/// The `T` of a union of `T` and null.
fn only_branch_but_null(schema: &Value) -> Option<&Value> {
    let is_null = |branch: &&Value| branch["type"] == "null" && branch.get("$ref").is_none();
    let mut others = schema["anyOf"].as_array()?.iter().filter(|branch| !is_null(branch));
    others.next().filter(|_| others.next().is_none())
}

pub(super) fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn bounds_are_rounded_inward() {
        let schema = json!({"exclusiveMinimum": 0, "allOf": [{"maximum": 12.50005}]});
        let bounds = Bounds::of(&schema);
        assert_eq!((bounds.least(0), bounds.greatest(0)), (Some(1), Some(12)));
        assert_eq!((bounds.least(4), bounds.greatest(4)), (Some(1), Some(125_000)));
    }

    #[test]
    fn references_and_optionals_are_followed() {
        let schema = json!({
            "properties": {"a": {"anyOf": [{"$ref": "#/$defs/A"}, {"type": "null"}]}},
            "$defs": {"A": {"type": "integer", "maximum": 5}},
        });
        let member = Bounds::of(&schema).member("a");
        assert!(member.has_type(&["integer"]) && !member.refuses_null());
        assert_eq!(member.greatest(0), Some(5));
    }

    #[test]
    fn what_the_validator_may_ignore_is_not_certain() {
        let beside_reference = json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "properties": {"a": {"$ref": "#/definitions/A", "maximum": 5}},
            "definitions": {"A": {"type": "integer"}},
        });
        assert_eq!(Bounds::of(&beside_reference).member("a").greatest(0), None);
        let constant = json!({"$schema": "http://json-schema.org/draft-04/schema#", "const": 1});
        assert_eq!(Bounds::of(&constant).choices(), None);
        let union = json!({"anyOf": [{"maximum": 5}, {"minimum": 9}]});
        assert_eq!(Bounds::of(&union).greatest(0), None);
        assert!(!Bounds::of(&json!({"type": "string", "nullable": true})).refuses_null());
    }
}
