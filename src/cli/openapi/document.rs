//! An OpenAPI document: its version, and the references within it.

use percent_encoding::percent_decode_str;

use crate::{json::Json, model::text::quote};

/// The longest chain of references that lead only to one another.
const MAX_HOPS: usize = 32;

/// A document of OpenAPI 3.
pub struct Document<'a> {
    root: &'a Json,
}

/// Whether the document says that it describes an API, in whatever version.
pub fn is_openapi(root: &Json) -> bool {
    root.get("openapi").or(root.get("swagger")).is_some()
}

impl<'a> Document<'a> {
    pub fn new(root: &'a Json) -> Result<Self, String> {
        let Some(version) = root.get("openapi").map(Json::to_plain) else {
            return Err("it is Swagger 2.0; convert it to OpenAPI 3 first".into());
        };
        if version.split('.').next() != Some("3") {
            return Err(format!("it is OpenAPI {}, and only 3 can be read", quote(&version)));
        }
        Ok(Self { root })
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

    /// A path's own members, over those of the path that it refers to.
    pub fn path_item(&self, item: &'a Json) -> Result<Json, String> {
        let members = |item: &Json| item.as_object().cloned().ok_or("it is not an object");
        let mut merged = members(self.resolve(item)?)?;
        if item.get("$ref").is_some() {
            merged.extend(members(item)?);
        }
        Ok(Json::Object(merged))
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
