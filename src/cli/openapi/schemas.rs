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

/// Names of an object's properties.
type Names<'a> = BTreeSet<&'a str>;

/// Converts schemas, and gathers those that they refer to.
pub struct Schemas<'a> {
    document: &'a Document<'a>,
    /// The name in `$defs` for each reference that was met, and the properties that are read-only
    /// only where it was met.
    names: BTreeMap<(&'a str, Names<'a>), String>,
    taken_names: BTreeSet<String>,
    unconverted: Vec<(String, &'a Json, Names<'a>)>,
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
        self.convert_part(schema, &Names::new())
    }

    /// `inherited` are the properties that other parts of the same value make read-only.
    fn convert_part(&mut self, schema: &'a Json, inherited: &Names<'a>) -> Result<Json, String> {
        let keywords = match schema {
            Json::Object(keywords) => keywords,
            Json::Array(schemas) => {
                let converted = schemas.iter().map(|it| self.convert_part(it, inherited));
                return converted.collect::<Result<_, _>>().map(Json::Array);
            }
            _ => return Ok(schema.clone()),
        };
        self.keywords += keywords.len();
        if self.keywords > MAX_KEYWORDS {
            return Err(format!("its schemas have more than {MAX_KEYWORDS} keywords in all"));
        }
        // A bare reference leaves the read-only properties to its target.
        let is_bare_reference = keywords.keys().all(|keyword| keyword == "$ref");
        let mut read_only = inherited.clone();
        if !is_bare_reference {
            read_only.extend(self.read_only_names(schema));
        }
        let mut converted = Object::new();
        for (keyword, value) in keywords {
            if !DROPPED.contains(&keyword.as_str()) && !keyword.starts_with("x-") {
                let value = self.convert_keyword(keyword, value, &read_only)?;
                converted.insert(keyword.clone(), value);
            }
        }
        if !is_bare_reference && self.takes_unlisted_names(&converted, schema) {
            forbid(&mut converted, &read_only);
        }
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

    fn convert_keyword(
        &mut self,
        keyword: &str,
        value: &'a Json,
        read_only: &Names<'a>,
    ) -> Result<Json, String> {
        match value {
            Json::String(reference) if keyword == "$ref" => self.redirect(reference, read_only),
            _ if keyword == "allOf" => self.convert_part(value, read_only),
            // A read-only property that is required is so in responses alone.
            Json::Array(names) if keyword == "required" => {
                let is_kept = |name: &&Json| name.as_str().is_none_or(|it| !read_only.contains(it));
                Ok(Json::Array(names.iter().filter(is_kept).cloned().collect()))
            }
            _ if DATA_KEYWORDS.contains(&keyword) || keyword == "dependentRequired" => {
                Ok(value.clone())
            }
            Json::Object(named) if SCHEMA_MAP_KEYWORDS.contains(&keyword) => {
                let mut converted = Object::new();
                for (name, schema) in named {
                    if keyword != "properties" || !read_only.contains(name.as_str()) {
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

    /// If so, leaving a property out is not enough to refuse it.
    fn takes_unlisted_names(&self, converted: &Object, schema: &'a Json) -> bool {
        let is_emptied = converted.get("properties") == Some(&Json::Object(Object::new()));
        let is_open = |part: &Json| {
            OPEN_ENDED.iter().filter_map(|it| part.get(it)).any(|it| *it != Json::Bool(false))
        };
        is_emptied || self.parts(schema).any(is_open)
    }

    fn read_only_names(&self, schema: &'a Json) -> Names<'a> {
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

    /// Gives the reference's target a place in `$defs`, and returns the reference to that. A target
    /// that would take or require any of `read_only` gets a further place, without them.
    fn redirect(&mut self, reference: &'a str, read_only: &Names<'a>) -> Result<Json, String> {
        let target = self.document.target(reference)?;
        let key = (reference, self.writable_in(target, read_only));
        if !self.names.contains_key(&key) {
            self.document.resolve(target)?;
            let mut name = super::tool_name(reference.trim_start_matches("#/components/schemas/"));
            if name.is_empty() || !self.taken_names.insert(name.clone()) {
                name = format!("{name}.{}", self.names.len());
            }
            self.unconverted.push((name.clone(), target, key.1.clone()));
            self.names.insert(key.clone(), name);
        }
        Ok(Json::String(format!("#/$defs/{}", self.names[&key])))
    }

    /// Those of `names` that the schema declares or requires, and does not itself make read-only.
    fn writable_in(&self, schema: &'a Json, names: &Names<'a>) -> Names<'a> {
        if names.is_empty() {
            return Names::new();
        }
        let mut mentioned = Names::new();
        for part in self.parts(schema) {
            mentioned.extend(members(part, "properties").map(|(name, _)| name.as_str()));
            mentioned.extend(items(part, "required").iter().filter_map(Json::as_str));
        }
        &(&mentioned & names) - &self.read_only_names(schema)
    }

    /// The `$defs` that the converted schemas need.
    pub fn into_definitions(mut self) -> Result<Object, String> {
        let mut definitions = Object::new();
        while let Some((name, schema, read_only)) = self.unconverted.pop() {
            definitions.insert(name, self.convert_part(schema, &read_only)?);
        }
        Ok(definitions)
    }
}

/// Declares each of the properties with a schema that no value fits.
fn forbid(schema: &mut Object, names: &Names<'_>) {
    for &name in names {
        let properties = schema.entry("properties".into());
        if let Json::Object(properties) = properties.or_insert(Json::Object(Object::new())) {
            properties.insert(name.to_owned(), Json::Bool(false));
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
