//! A tool's JSON Schema, compiled, with errors that a model can act on.

use std::collections::HashMap;

use jsonschema::Validator;
use serde_json::Value;

use super::{
    Bounds, Json, OtherNames,
    choices::choices,
    dialect::Standard,
    explain::Explainer,
    field_error::{FieldError, MAX_FIELD_ERRORS},
    fuel::{OutOfFuel, metered},
    instance::{Exact, with_root},
    names::DeclaredNames,
    references::{is_recursive, parts},
    sha256_of, subset,
};

/// Listing every error takes memory in proportion to the document, so a longer one gets only its
/// first.
const MAX_BYTES_FOR_ALL_ERRORS: usize = 16 * 1024;

/// To explain a failed union, the library explains each branch; where one recurs, that multiplies
/// with each level.
const MAX_DEPTH_FOR_RECURSIVE_ERRORS: usize = 3;

/// The drafts that a schema without `$schema` may have been written for, newest first.
const OLDER_DRAFTS: [&str; 2] =
    ["http://json-schema.org/draft-07/schema#", "http://json-schema.org/draft-04/schema#"];

/// Whether `format` is checked, or left to the tool.
#[derive(Clone, Copy, PartialEq)]
pub enum Formats {
    Checked,
    Unchecked,
}

/// A compiled JSON Schema.
pub struct Schema {
    source: Value,
    formats: Formats,
    validator: Validator<Exact>,
    written_patterns: HashMap<String, String>,
    names: DeclaredNames,
    hash: String,
    has_recursive_union: bool,
    has_pattern: bool,
    has_default: bool,
}

/// An unknown `format` in a schema, and the known one that was probably meant.
pub struct MisspeltFormat<'a> {
    pub written: &'a str,
    pub meant: String,
}

impl Schema {
    /// Compiles a schema that was JSON text. Refuses one with a number that the validator would
    /// round.
    pub fn compile_exact(source: &Json, formats: Formats) -> Result<Self, String> {
        let rounded = source.to_serde();
        if Json::from_serde(&rounded) != *source {
            return Err("it holds a number with more digits than can be checked exactly".into());
        }
        Self::compile(rounded, formats)
    }

    pub fn compile(source: Value, formats: Formats) -> Result<Self, String> {
        let Standard { schema, written_patterns } = Standard::of(&source);
        let validator = match validator(&schema, formats) {
            Ok(validator) => validator,
            Err(why) => return Err(why + &advice_on_drafts(schema).unwrap_or_default()),
        };
        let hash = sha256_of(&[&Json::from_serde(&source).to_string()])[..8].to_owned();
        let has_union =
            parts(&source).any(|part| part.get("anyOf").or(part.get("oneOf")).is_some());
        let has_recursive_union = has_union && is_recursive(&source);
        let has_pattern = parts(&source)
            .any(|part| part.get("pattern").or(part.get("patternProperties")).is_some());
        let has_default = parts(&source).any(|part| part.get("default").is_some());
        Ok(Self {
            has_pattern,
            has_default,
            names: DeclaredNames::new(&source),
            source,
            formats,
            validator,
            written_patterns,
            hash,
            has_recursive_union,
        })
    }

    pub fn source(&self) -> &Value {
        &self.source
    }

    pub fn hash(&self) -> &str {
        &self.hash
    }

    /// False only if it gives nothing a default.
    pub fn may_have_defaults(&self) -> bool {
        self.has_default
    }

    /// Whether the name is in the schema's own `properties`. Its branches may declare more.
    pub fn has_property(&self, name: &str) -> bool {
        self.names.is_property(name)
    }

    /// Whether any part of the schema has a property of this name.
    pub fn mentions(&self, name: &str) -> bool {
        self.has_property(name)
            || parts(&self.source).any(|part| part["properties"].get(name).is_some())
    }

    /// The only values that the argument at `path` can have, if the schema lists them. For a list,
    /// those of its items.
    pub fn choices(&self, path: &[&str]) -> Option<Vec<&Value>> {
        choices(&self.source, path)
    }

    /// What is certain of every document that it accepts.
    pub fn bounds(&self) -> Bounds<'_> {
        Bounds::of(&self.source)
    }

    /// Whether arguments are refused for the last of these names, within the objects of the others.
    pub fn refuses_name(&self, path: &[String]) -> bool {
        let within = |value, name: &String| Json::Object([(name.clone(), value)].into());
        let arguments = path.iter().rfold(Json::Null, within);
        let mut errors = Vec::new();
        let walked =
            metered(0, || self.names.find_undeclared(&self.source, &arguments, &mut errors));
        walked.is_ok() && !errors.is_empty()
    }

    /// Whether it may require a name only where its draft ignores that: beside a `$ref`.
    pub fn may_require_in_vain(&self) -> bool {
        const REQUIRING: [&str; 6] = ["required", "properties", "items", "allOf", "anyOf", "oneOf"];
        let is_old =
            |part: &Value| part["$schema"].as_str().is_some_and(|it| it.contains("draft-0"));
        let is_ignored = |part: &Value| {
            part["$ref"].is_string() && REQUIRING.iter().any(|keyword| part.get(keyword).is_some())
        };
        parts(&self.source).any(is_old) && parts(&self.source).any(is_ignored)
    }

    /// Whether the two are written alike, but for white space and the order of members.
    pub fn is_same(&self, other: &Self) -> bool {
        self.source == other.source && self.formats == other.formats
    }

    /// Names the first keyword by which it may accept what `other` refuses, or fill in another
    /// default.
    pub fn looser_than(&self, other: &Self, other_names: OtherNames) -> Option<String> {
        let checks_less = self.formats == Formats::Unchecked && other.formats == Formats::Checked;
        if checks_less && parts(&other.source).any(|part| part["format"].is_string()) {
            return Some("check_formats".into());
        }
        subset::first_loosening(&self.source, &other.source, other_names)
    }

    /// Finds the formats that check nothing because they are one typo away from a known one.
    pub fn misspelt_formats(&self) -> Vec<MisspeltFormat<'_>> {
        let options = jsonschema::options();
        let known = options.known_formats(jsonschema::Draft::Draft202012);
        let mut misspelt = Vec::new();
        for written in parts(&self.source).filter_map(|part| part["format"].as_str()) {
            if known.contains(&written) {
                continue;
            }
            let meant = known.iter().find(|known| strsim::damerau_levenshtein(known, written) == 1);
            if let Some(meant) = meant {
                misspelt.push(MisspeltFormat { written, meant: (*meant).to_owned() });
            }
        }
        misspelt
    }

    /// Validates a document, whose text was `bytes` long, by JSON Schema's own rules.
    pub fn field_errors(
        &self,
        document: &Json,
        bytes: usize,
    ) -> Result<Vec<FieldError>, OutOfFuel> {
        if metered(bytes, || self.validator.is_valid(document))? {
            return Ok(Vec::new());
        }
        let explain = || self.explain(document, bytes);
        let explained = if self.has_pattern { with_root(document, explain) } else { explain() };
        Ok(explained.unwrap_or_else(|| {
            let detail = "a nested value does not match the schema".into();
            vec![FieldError { pointer: String::new(), detail }]
        }))
    }

    /// Returns [`Self::field_errors`], and an error for each name that the schema does not declare.
    pub fn argument_errors(
        &self,
        arguments: &Json,
        bytes: usize,
    ) -> Result<Vec<FieldError>, OutOfFuel> {
        let mut field_errors = self.field_errors(arguments, bytes)?;
        metered(bytes, || self.names.find_undeclared(&self.source, arguments, &mut field_errors))?;
        Ok(field_errors)
    }

    /// The errors of an invalid document, or only the first. `None` if even that costs too much.
    fn explain(&self, document: &Json, bytes: usize) -> Option<Vec<FieldError>> {
        let is_long = bytes > MAX_BYTES_FOR_ALL_ERRORS;
        if self.has_recursive_union
            && (is_long || document.depth() > MAX_DEPTH_FOR_RECURSIVE_ERRORS)
        {
            return None;
        }
        // Each branch at the root would take a copy of the document.
        let branches = ["$ref", "allOf", "anyOf", "oneOf"];
        if is_long && self.has_pattern && branches.iter().any(|key| self.source.get(key).is_some())
        {
            return None;
        }
        let explainer =
            Explainer { source: &self.source, written_patterns: &self.written_patterns };
        let all = || {
            let errors = self.validator.iter_errors(document);
            errors
                .flat_map(|error| explainer.explain(&error))
                .take(MAX_FIELD_ERRORS)
                .collect::<Vec<_>>()
        };
        if !is_long
            && let Ok(errors) = metered(bytes, all)
            && !errors.is_empty()
        {
            return Some(errors);
        }
        let first = metered(bytes, || self.validator.validate(document).err()).ok()??;
        Some(explainer.explain(&first))
    }
}

fn validator(schema: &Value, formats: Formats) -> Result<Validator<Exact>, String> {
    let options = jsonschema::options_for::<Exact>().offline();
    let built = options.should_validate_formats(formats == Formats::Checked).build(schema);
    built.map_err(|error| match error.instance_path().as_str() {
        "" => error.to_string(),
        pointer => format!("at {pointer}: {error}"),
    })
}

/// Names the older draft in which a schema that does not compile would.
fn advice_on_drafts(mut schema: Value) -> Option<String> {
    if schema.as_object()?.contains_key("$schema") {
        return None;
    }
    let draft = OLDER_DRAFTS.into_iter().find(|draft| {
        schema["$schema"] = (*draft).into();
        validator(&schema, Formats::Unchecked).is_ok()
    })?;
    Some(format!("; it is written for an older draft, so add \"$schema\": \"{draft}\""))
}
