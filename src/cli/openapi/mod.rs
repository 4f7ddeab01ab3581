//! Turning an OpenAPI 3 document into tool definitions, one for each operation.

mod arguments;
mod document;
mod schemas;
mod yaml;

use std::collections::BTreeSet;

use crate::{
    json::{Json, Object},
    model::text::{quote, visible},
};
use arguments::Arguments;
use document::Document;
pub use document::is_openapi;
pub use yaml::read as read_yaml;

/// The members of a path item that are operations.
const METHODS: [&str; 9] =
    ["get", "put", "post", "delete", "options", "head", "patch", "trace", "query"];

const MAX_NAME_BYTES: usize = 64;

/// The tools of an API, and what it has besides.
#[derive(Default)]
pub struct Operations {
    /// In the form of MCP's definitions, with two more members: `method`, and a `request` that
    /// says where each argument goes.
    pub tools: Vec<Json>,
    /// A sentence for each thing that was left out, or needs a look.
    pub warnings: Vec<String>,
    names: BTreeSet<String>,
}

/// One method at one path.
struct Operation<'a> {
    method: &'a str,
    path: &'a str,
    path_item: &'a Json,
    definition: &'a Json,
}

impl Operations {
    /// The error says why the document as a whole cannot be used.
    pub fn of(root: &Json) -> Result<Self, String> {
        let document = Document::new(root)?;
        let mut operations = Self::default();
        for (path, item) in members(root, "paths").filter(|(path, _)| !path.starts_with("x-")) {
            match document.path_item(item) {
                Ok(item) => operations.add_path(&document, path, &item),
                Err(why) => operations.leave_out(&format!("the path {}", quote(path)), &why),
            }
        }
        for (name, _) in members(root, "webhooks") {
            let webhook = format!("the webhook {}", quote(name));
            operations.leave_out(&webhook, "the API calls it, and no agent does");
        }
        if operations.tools.is_empty() {
            let why = operations.warnings.first().map_or("it has no paths", String::as_str);
            return Err(format!("no operation in it can be a tool: {why}"));
        }
        Ok(operations)
    }

    fn add_path(&mut self, document: &Document, path: &str, path_item: &Json) {
        for (method, definition) in path_item.as_object().into_iter().flatten() {
            let operation = Operation { method, path, path_item, definition };
            if METHODS.contains(&method.as_str()) {
                self.add(document, &operation);
            } else if METHODS.contains(&method.to_lowercase().as_str()) {
                self.leave_out(&operation.route(), "OpenAPI writes methods in lower case");
            } else if method == "additionalOperations" {
                let what = format!("additionalOperations of {}", quote(path));
                self.leave_out(&what, "only the standard methods are read");
            }
        }
    }

    fn add(&mut self, document: &Document, operation: &Operation) {
        let route = operation.route();
        let arguments = match Arguments::of(document, operation) {
            Ok(arguments) => arguments,
            Err(why) => return self.leave_out(&route, &why),
        };
        let mut names = operation.names().into_iter();
        let Some(name) = names.find(|name| !self.names.contains(name)) else {
            return self.leave_out(&route, "an earlier operation has the same name");
        };
        for (what, why) in &arguments.left_out {
            self.leave_out(&format!("{what} of {route}"), why);
        }
        if operation.definition.get("callbacks").is_some() {
            self.leave_out(
                &format!("each callback of {route}"),
                "the API calls it, and no agent does",
            );
        }
        if name.len() > MAX_NAME_BYTES {
            let advice = "many models take no more than 64, so shorten its operationId";
            self.warnings.push(visible(&format!(
                "the name of {route} has {} characters; {advice}",
                name.len()
            )));
        }
        let mut tool = Object::new();
        let mut set = |key: &str, text: &str| tool.insert(key.into(), Json::String(text.into()));
        set("name", &name);
        set("description", &operation.description());
        set("title", &route);
        set("method", operation.method);
        set("request", &format!("{route}{}", arguments.places()));
        tool.insert("inputSchema".into(), arguments.schema);
        self.tools.push(Json::Object(tool));
        self.names.insert(name);
    }

    fn leave_out(&mut self, what: &str, why: &str) {
        self.warnings.push(visible(&format!("{what} was left out: {why}")));
    }
}

impl Operation<'_> {
    fn route(&self) -> String {
        format!("{} {}", self.method.to_uppercase(), self.path)
    }

    fn text(&self, key: &str) -> Option<&str> {
        let text = self.definition.get(key)?.as_str()?.trim();
        (!text.is_empty()).then_some(text)
    }

    /// The names that its tool could have, the best first.
    fn names(&self) -> Vec<String> {
        let by_route = tool_name(&format!("{} {}", self.method, self.path));
        let by_id = self.text("operationId").map(tool_name).filter(|name| !name.is_empty());
        by_id.into_iter().chain([by_route]).collect()
    }

    fn description(&self) -> String {
        match (self.text("summary"), self.text("description")) {
            (Some(summary), Some(more)) if !more.starts_with(summary) => {
                format!("{summary}\n\n{more}")
            }
            (_, Some(text)) | (Some(text), None) => text.to_owned(),
            (None, None) => self.route(),
        }
    }
}

/// Keeps the characters that the models' APIs take in a tool's name.
fn tool_name(text: &str) -> String {
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-';
    text.split(is_separator).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

/// The members of the object at `key`, if there is one.
fn members<'a>(
    parent: &'a Json,
    key: &str,
) -> impl Iterator<Item = (&'a String, &'a Json)> + use<'a> {
    parent.get(key).and_then(Json::as_object).into_iter().flatten()
}

/// The items of the array at `key`, if there is one.
fn items<'a>(parent: &'a Json, key: &str) -> &'a [Json] {
    parent.get(key).and_then(Json::as_array).unwrap_or_default()
}

fn is_set(parent: &Json, key: &str) -> bool {
    parent.get(key) == Some(&Json::Bool(true))
}
