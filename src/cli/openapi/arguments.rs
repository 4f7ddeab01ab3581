//! An operation's parameters and body, as the one object of arguments that a tool takes.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Operation,
    document::Document,
    is_set, items, members,
    schemas::{MAX_PARTS, Schemas},
};
use crate::{
    json::{Json, Object},
    model::text::{quote, quote_all},
};

/// The keywords of an object that is no more than its properties.
const PLAIN_KEYWORDS: [&str; 11] = [
    "allOf",
    "deprecated",
    "description",
    "example",
    "examples",
    "externalDocs",
    "nullable",
    "properties",
    "required",
    "title",
    "xml",
];
const ANYTHING: Json = Json::Bool(true);

/// The arguments of an operation's tool.
pub struct Arguments {
    pub schema: Json,
    /// What the operation takes and the tool does not, and why.
    pub left_out: Vec<(String, &'static str)>,
    /// The names of the arguments for each part of the request.
    places: BTreeMap<&'static str, Vec<String>>,
}

/// Gathers arguments.
struct Builder<'a> {
    document: &'a Document<'a>,
    schemas: Schemas<'a>,
    properties: Object,
    required: Vec<Json>,
    left_out: Vec<(String, &'static str)>,
    places: BTreeMap<&'static str, Vec<String>>,
}

/// A body whose members can each be an argument.
#[derive(Default)]
struct PlainObject<'a> {
    properties: BTreeMap<&'a str, &'a Json>,
    required: BTreeSet<&'a str>,
}

impl Arguments {
    /// The error says why the operation cannot be a tool.
    pub fn of<'a>(document: &'a Document<'a>, operation: &Operation<'a>) -> Result<Self, String> {
        if operation.definition.as_object().is_none() {
            return Err("it is not an object".into());
        }
        let mut builder = Builder {
            document,
            schemas: Schemas::new(document),
            properties: Object::new(),
            required: Vec::new(),
            left_out: Vec::new(),
            places: BTreeMap::new(),
        };
        for ((place, name), parameter) in parameters(document, operation)? {
            builder.add_parameter(place, name, parameter)?;
        }
        builder.add_undeclared_path_parameters(operation.path)?;
        if let Some(body) = operation.definition.get("requestBody") {
            builder.add_body(document.resolve(body)?)?;
        }
        builder.finish()
    }

    /// Says where the arguments go, as in " (path: id; query: limit)".
    pub fn places(&self) -> String {
        let describe =
            |(place, names): (&&str, &Vec<String>)| format!("{place}: {}", names.join(", "));
        let places: Vec<String> = self.places.iter().map(describe).collect();
        if places.is_empty() { String::new() } else { format!(" ({})", places.join("; ")) }
    }
}

/// By place and name. The operation's own replace those of its path.
fn parameters<'a>(
    document: &Document<'a>,
    operation: &Operation<'a>,
) -> Result<BTreeMap<(&'a str, &'a str), &'a Json>, String> {
    let shared = items(operation.path_item, "parameters");
    let mut parameters = BTreeMap::new();
    for parameter in shared.iter().chain(items(operation.definition, "parameters")) {
        let parameter = document.resolve(parameter)?;
        let text = |key| parameter.get(key).and_then(Json::as_str);
        let key = text("in").zip(text("name")).ok_or("a parameter lacks its `name` or its `in`")?;
        parameters.insert(key, parameter);
    }
    Ok(parameters)
}

/// The keywords that Swagger 2.0 has on a parameter itself, and OpenAPI 3 in its `schema`.
const SWAGGER_RULES: [&str; 14] = [
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "items",
    "maxItems",
    "maxLength",
    "maximum",
    "minItems",
    "minLength",
    "minimum",
    "multipleOf",
    "pattern",
    "type",
    "uniqueItems",
];

/// Refuses a parameter with a rule that would be lost.
fn check_rules(name: &str, parameter: &Json, schema: &Json) -> Result<(), String> {
    let name = quote(name);
    let is_lost = |rule: &&str| parameter.get(rule).is_some_and(|it| schema.get(rule) != Some(it));
    if let Some(rule) = SWAGGER_RULES.into_iter().find(is_lost) {
        return Err(format!("the parameter {name} has `{rule}` outside its `schema`"));
    }
    match parameter.get("required") {
        None | Some(Json::Bool(_)) => Ok(()),
        Some(_) => Err(format!("`required` of the parameter {name} is neither true nor false")),
    }
}

impl<'a> Builder<'a> {
    fn add_parameter(
        &mut self,
        place: &str,
        name: &str,
        parameter: &'a Json,
    ) -> Result<(), String> {
        let place = match place {
            "path" => "path",
            "query" | "querystring" => "query",
            "header" | "cookie" => {
                let why = "it is the backend's to set, and not the model's";
                self.left_out.push((format!("the {place} {}", quote(name)), why));
                return Ok(());
            }
            _ => return Err(format!("the parameter {} is in {}", quote(name), quote(place))),
        };
        let in_content =
            || members(parameter, "content").find_map(|(_, media)| media.get("schema"));
        let schema = parameter.get("schema").or_else(in_content).unwrap_or(&ANYTHING);
        check_rules(name, parameter, self.document.resolve(schema)?)?;
        let schema = described(self.schemas.convert(schema)?, parameter);
        self.add(place, name, schema, place == "path" || is_set(parameter, "required"))
    }

    /// A document should declare each, but the request cannot be made without one that it forgot.
    fn add_undeclared_path_parameters(&mut self, path: &str) -> Result<(), String> {
        let names = path.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        for name in names {
            if !self.places.get("path").is_some_and(|known| known.iter().any(|it| it == name)) {
                let text = Object::from([("type".into(), Json::String("string".into()))]);
                self.add("path", name, Json::Object(text), true)?;
            }
        }
        Ok(())
    }

    fn add_body(&mut self, body: &'a Json) -> Result<(), String> {
        let is_required = is_set(body, "required");
        let Some(schema) = body_schema(body) else {
            let types: Vec<_> =
                members(body, "content").map(|(media_type, _)| media_type).collect();
            if types.is_empty() {
                return Ok(());
            }
            return Err(format!("its body is {}, and arguments are JSON", quote_all(types)));
        };
        let is_free = |name: &&str| !self.properties.contains_key(*name);
        let object = PlainObject::of(self.document, schema);
        let Some(object) = object.filter(|object| object.properties.keys().all(is_free)) else {
            let schema = described(self.schemas.convert(schema)?, body);
            return self.add("whole body", "body", schema, is_required);
        };
        for (name, schema) in object.properties {
            if !self.schemas.is_read_only(schema) {
                let schema = self.schemas.convert(schema)?;
                self.add("in the body", name, schema, object.required.contains(name))?;
            }
        }
        Ok(())
    }

    /// A name that is taken gets its place in front, as in `query_id`.
    fn add(
        &mut self,
        place: &'static str,
        name: &str,
        schema: Json,
        is_required: bool,
    ) -> Result<(), String> {
        let qualified = format!("{}_{name}", place.replace(' ', "_"));
        let free =
            [name.to_owned(), qualified].into_iter().find(|it| !self.properties.contains_key(it));
        let name =
            free.ok_or_else(|| format!("several of its inputs are named {}", quote(name)))?;
        if is_required {
            self.required.push(Json::String(name.clone()));
        }
        self.places.entry(place).or_default().push(name.clone());
        self.properties.insert(name, schema);
        Ok(())
    }

    fn finish(self) -> Result<Arguments, String> {
        let mut schema = Object::from([
            ("type".into(), Json::String("object".into())),
            ("properties".into(), Json::Object(self.properties)),
            ("additionalProperties".into(), Json::Bool(false)),
        ]);
        if !self.required.is_empty() {
            schema.insert("required".into(), Json::Array(self.required));
        }
        let definitions = self.schemas.into_definitions()?;
        if !definitions.is_empty() {
            schema.insert("$defs".into(), Json::Object(definitions));
        }
        Ok(Arguments { schema: Json::Object(schema), left_out: self.left_out, places: self.places })
    }
}

impl<'a> PlainObject<'a> {
    /// `None` if taking the object apart would lose any of its rules.
    fn of(document: &Document<'a>, schema: &'a Json) -> Option<Self> {
        let mut object = Self::default();
        let mut unmerged = vec![schema];
        for _ in 0..MAX_PARTS {
            let Some(part) = unmerged.pop() else {
                let is_whole = object.required.iter().all(|it| object.properties.contains_key(it));
                return (is_whole && !object.properties.is_empty()).then_some(object);
            };
            if !part.as_object()?.iter().all(|(keyword, value)| is_plain(keyword, value)) {
                return None;
            }
            for (name, property) in members(part, "properties") {
                if object.properties.insert(name, property).is_some_and(|other| other != property) {
                    return None;
                }
            }
            object.required.extend(items(part, "required").iter().filter_map(Json::as_str));
            unmerged.extend(items(part, "allOf"));
            if let Some(reference) = part.get("$ref") {
                unmerged.push(document.target(reference.as_str()?).ok()?);
            }
        }
        None
    }
}

fn is_plain(keyword: &str, value: &Json) -> bool {
    match keyword {
        "$ref" => true,
        "type" => value.one_or_many().iter().any(|it| it.as_str() == Some("object")),
        "additionalProperties" => *value == Json::Bool(false),
        _ => PLAIN_KEYWORDS.contains(&keyword) || keyword.starts_with("x-"),
    }
}

/// The schema of a body in JSON, or else of one that is a form.
fn body_schema(body: &Json) -> Option<&Json> {
    let find = |is_wanted: fn(&str) -> bool| {
        members(body, "content").find(|(media_type, _)| {
            let essence = media_type.split(';').next().unwrap_or_default();
            is_wanted(&essence.trim().to_lowercase())
        })
    };
    let (_, media) = find(|it| it == "application/json")
        .or_else(|| find(|it| it.ends_with("json") || it == "*/*"))
        .or_else(|| find(|it| it == "application/x-www-form-urlencoded"))?;
    Some(media.get("schema").unwrap_or(&ANYTHING))
}

/// Gives a schema the description of the parameter or body that it belongs to.
fn described(mut schema: Json, owner: &Json) -> Json {
    if let (Json::Object(keywords), Some(text)) = (&mut schema, owner.get("description")) {
        keywords.insert("description".into(), text.clone());
    }
    schema
}
