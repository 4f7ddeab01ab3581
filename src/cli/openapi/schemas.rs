//! Turning an API's schemas into JSON Schema for one tool's arguments.

use std::collections::{BTreeMap, BTreeSet};

use super::{document::Document, is_set, items, members};
use crate::json::{DATA_KEYWORDS, Json, Object, SCHEMA_MAP_KEYWORDS};

/// The most keywords in one tool's schema. In some APIs each schema leads to nearly all others,
/// and no model could be shown that for each tool.
const MAX_KEYWORDS: usize = 20_000;

/// The most schemas that are taken to describe one value together.
pub const MAX_PARTS: usize = 64;

/// Keywords that check nothing, or that would mean something else in a schema that stands alone.
const DROPPED: [&str; 6] = ["$id", "$schema", "discriminator", "example", "externalDocs", "xml"];

/// Keywords with which an object takes names that its `properties` lack.
const OPEN_ENDED: [&str; 3] =
    ["additionalProperties", "patternProperties", "unevaluatedProperties"];

/// Converts schemas, and gathers those that they refer to.
pub struct Schemas<'a> {
    document: &'a Document<'a>,
    /// The name in `$defs` for each reference that was met.
    names: BTreeMap<String, String>,
    taken_names: BTreeSet<String>,
    unconverted: Vec<(String, &'a Json)>,
    keywords: usize,
}

impl<'a> Schemas<'a> {
    pub fn new(document: &'a Document<'a>) -> Self {
        Self {
            document,
            names: BTreeMap::new(),
            taken_names: BTreeSet::new(),
            unconverted: Vec::new(),
            keywords: 0,
        }
    }

    pub fn convert(&mut self, schema: &'a Json) -> Result<Json, String> {
        let keywords = match schema {
            Json::Object(keywords) => keywords,
            Json::Array(schemas) => {
                let converted = schemas.iter().map(|it| self.convert(it));
                return converted.collect::<Result<_, _>>().map(Json::Array);
            }
            _ => return Ok(schema.clone()),
        };
        self.keywords += keywords.len();
        if self.keywords > MAX_KEYWORDS {
            return Err(format!("its schemas have more than {MAX_KEYWORDS} keywords in all"));
        }
        let mut converted = Object::new();
        for (keyword, value) in keywords {
            if !DROPPED.contains(&keyword.as_str()) && !keyword.starts_with("x-") {
                converted.insert(keyword.clone(), self.convert_keyword(keyword, value)?);
            }
        }
        if keywords.contains_key("required") || keywords.contains_key("allOf") {
            unrequire(&mut converted, &self.read_only_names(schema));
        }
        self.forbid_read_only(&mut converted, schema);
        modernize_bounds(&mut converted);
        converted.retain(|keyword, value| keyword != "examples" || value.as_array().is_some());
        // The discriminator tells the branches apart, which therefore often overlap.
        if schema.get("discriminator").is_some()
            && !converted.contains_key("anyOf")
            && let Some(branches) = converted.remove("oneOf")
        {
            converted.insert("anyOf".into(), branches);
        }
        Ok(Json::Object(converted))
    }

    fn convert_keyword(&mut self, keyword: &str, value: &'a Json) -> Result<Json, String> {
        match value {
            Json::String(reference) if keyword == "$ref" => self.redirect(reference),
            _ if DATA_KEYWORDS.contains(&keyword) || keyword == "dependentRequired" => {
                Ok(value.clone())
            }
            Json::Object(named) if SCHEMA_MAP_KEYWORDS.contains(&keyword) => {
                let mut converted = Object::new();
                for (name, schema) in named {
                    if keyword != "properties" || !self.is_read_only(schema) {
                        converted.insert(name.clone(), self.convert(schema)?);
                    }
                }
                Ok(Json::Object(converted))
            }
            _ => self.convert(value),
        }
    }

    /// A property that only responses have.
    pub fn is_read_only(&self, schema: &'a Json) -> bool {
        self.parts(schema).any(|part| is_set(part, "readOnly"))
    }

    /// Leaving a property out refuses it only if the object takes no names but those that remain.
    fn forbid_read_only(&self, converted: &mut Object, schema: &'a Json) {
        // A bare reference leaves that to its target.
        if converted.keys().all(|keyword| keyword == "$ref") {
            return;
        }
        let is_emptied = converted.get("properties") == Some(&Json::Object(Object::new()));
        let takes_others = |part: &Json| {
            OPEN_ENDED.iter().filter_map(|it| part.get(it)).any(|it| *it != Json::Bool(false))
        };
        if !is_emptied && !self.parts(schema).any(takes_others) {
            return;
        }
        for name in self.read_only_names(schema) {
            let properties = converted.entry("properties".into());
            if let Json::Object(properties) = properties.or_insert(Json::Object(Object::new())) {
                properties.insert(name.to_owned(), Json::Bool(false));
            }
        }
    }

    fn read_only_names(&self, schema: &'a Json) -> BTreeSet<&'a str> {
        let properties = self.parts(schema).flat_map(|part| members(part, "properties"));
        properties.filter(|(_, it)| self.is_read_only(it)).map(|(name, _)| name.as_str()).collect()
    }

    /// A schema, and those that `$ref` and `allOf` apply to the same value.
    fn parts(&self, schema: &'a Json) -> impl Iterator<Item = &'a Json> {
        let mut pending = vec![schema];
        let next = move || {
            let part = pending.pop()?;
            let reference = part.get("$ref").and_then(Json::as_str);
            pending.extend(reference.and_then(|it| self.document.target(it).ok()));
            pending.extend(items(part, "allOf").iter().take(MAX_PARTS));
            Some(part)
        };
        std::iter::from_fn(next).take(MAX_PARTS)
    }

    /// Gives the reference's target a place in `$defs`, and returns the reference to that.
    fn redirect(&mut self, reference: &str) -> Result<Json, String> {
        if !self.names.contains_key(reference) {
            let target = self.document.target(reference)?;
            self.document.resolve(target)?;
            let mut name = super::tool_name(reference.trim_start_matches("#/components/schemas/"));
            if name.is_empty() || !self.taken_names.insert(name.clone()) {
                name = format!("{name}.{}", self.names.len());
            }
            self.unconverted.push((name.clone(), target));
            self.names.insert(reference.to_owned(), name);
        }
        Ok(Json::String(format!("#/$defs/{}", self.names[reference])))
    }

    /// The `$defs` that the converted schemas need.
    pub fn into_definitions(mut self) -> Result<Object, String> {
        let mut definitions = Object::new();
        while let Some((name, schema)) = self.unconverted.pop() {
            definitions.insert(name, self.convert(schema)?);
        }
        Ok(definitions)
    }
}

/// A read-only property that is required is so in responses alone.
fn unrequire(schema: &mut Object, read_only: &BTreeSet<&str>) {
    if let Some(Json::Array(required)) = schema.get_mut("required") {
        required.retain(|name| !name.as_str().is_some_and(|name| read_only.contains(name)));
    }
    if let Some(Json::Array(parts)) = schema.get_mut("allOf") {
        for part in parts {
            if let Json::Object(part) = part {
                unrequire(part, read_only);
            }
        }
    }
}

/// In OpenAPI 3.0, `exclusiveMinimum` is a flag beside `minimum`. In JSON Schema it is the bound.
fn modernize_bounds(schema: &mut Object) {
    for (exclusive, inclusive) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")]
    {
        let Some(&Json::Bool(is_exclusive)) = schema.get(exclusive) else { continue };
        schema.remove(exclusive);
        if is_exclusive && let Some(bound) = schema.remove(inclusive) {
            schema.insert(exclusive.into(), bound);
        }
    }
}
