//! An OpenAPI document: reading it, and following the references within it.

use percent_encoding::percent_decode_str;

use crate::{
    files::{Diagnostic, Source},
    json::Json,
    model::text::quote,
};

/// The most values in a YAML file, with its aliases expanded.
const MAX_YAML_VALUES: usize = 5_000_000;
/// The longest chain of references that lead only to one another.
const MAX_HOPS: usize = 32;

/// A document of OpenAPI 3.
pub struct Document<'a> {
    root: &'a Json,
    /// Whether it is of version 3.0, whose schemas are not yet JSON Schema's.
    pub is_3_0: bool,
}

/// Whether the document says that it describes an API, in whatever version.
pub fn is_openapi(root: &Json) -> bool {
    root.get("openapi").or(root.get("swagger")).is_some()
}

pub fn read_yaml(source: &Source) -> Result<Json, Box<Diagnostic>> {
    let options = serde_saphyr::options! {
        // As in YAML 1.2, which OpenAPI asks for: the country `NO` is not false.
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_nodes: MAX_YAML_VALUES,
            max_events: 2 * MAX_YAML_VALUES,
            max_depth: Json::DEFAULT_DEPTH,
            // One anchor may serve every operation.
            enforce_alias_anchor_ratio: false,
        },
    };
    match serde_saphyr::from_str_with_options(&source.text, options) {
        Ok(value) => Ok(Json::from_serde(&value)),
        Err(error) => {
            let start = error.location().and_then(|it| it.span().byte_offset()).unwrap_or(0);
            let start = usize::try_from(start).unwrap_or(0);
            let cause = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            Err(Box::new(source.error(start..start + 1, format!("this is not YAML: {cause}"))))
        }
    }
}

impl<'a> Document<'a> {
    pub fn new(root: &'a Json) -> Result<Self, String> {
        let Some(version) = root.get("openapi").map(Json::to_plain) else {
            return Err("it is Swagger 2.0; convert it to OpenAPI 3 first".into());
        };
        // YAML reads a bare 3.0 as the number 3.
        let mut numbers = version.split('.');
        if numbers.next() != Some("3") {
            return Err(format!("it is OpenAPI {}, and only 3 can be read", quote(&version)));
        }
        Ok(Self { root, is_3_0: matches!(numbers.next(), None | Some("0")) })
    }

    /// What a `$ref` leads to. No other file is read, and nothing is fetched.
    pub fn target(&self, reference: &str) -> Result<&'a Json, String> {
        let Some(pointer) = reference.strip_prefix("#/") else {
            return Err(format!(
                "{} is no pointer into this file; bundle the document into one file first",
                quote(reference)
            ));
        };
        let pointer = percent_decode_str(pointer).decode_utf8_lossy();
        let found = pointer.split('/').try_fold(self.root, |parent, step| match parent {
            Json::Array(items) => items.get(step.parse::<usize>().ok()?),
            _ => parent.get(&step.replace("~1", "/").replace("~0", "~")),
        });
        found.ok_or_else(|| format!("{} leads nowhere", quote(reference)))
    }

    /// The value itself, or what it refers to in the end.
    pub fn resolve(&self, mut value: &'a Json) -> Result<&'a Json, String> {
        for _ in 0..MAX_HOPS {
            match value.get("$ref").and_then(Json::as_str) {
                Some(reference) => value = self.target(reference)?,
                None => return Ok(value),
            }
        }
        Err("its references go round in a circle".into())
    }
}
