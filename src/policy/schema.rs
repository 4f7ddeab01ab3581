//! The Cedar schema: perpro's own types, the bundle's `*.cedarschema` files, and an action for each
//! tool.

use std::{collections::BTreeSet, sync::OnceLock};

use cedar_policy::{Schema, SchemaFragment};
use cedar_policy_core::{ast::EntityType, validator::ValidatorSchema};
use serde_json::{Map, Value, json};

use super::{
    FileText, Finding, Sources, derived, history,
    names::{APPROVE, DELEGATE, RESERVED_NAMESPACE, is_built_in, resource_type_of},
    shape::{RecordShape, Shape},
    with_causes,
};
use crate::model::Risk;

const MAX_TYPE_DEPTH: usize = 32;

/// The Cedar schema of a bundle.
pub struct CedarSchema {
    /// The entity types without the actions, which would slow the check of each call's facts.
    entity_types: Schema,
    /// The whole schema in Cedar's JSON format, with the actions once [`Self::add_actions`] has
    /// run.
    json: Value,
    /// Made from `json` when it is first needed, which a server never does.
    with_actions: OnceLock<Result<Schema, String>>,
}

impl CedarSchema {
    /// Joins the built-in types and the files. A file with an error is left out, so that the rest
    /// can still be checked.
    pub fn new(files: &[FileText<'_>], findings: &mut Vec<Finding>) -> Result<Self, String> {
        let built_in = SchemaFragment::from_json_value(built_in_types())
            .map_err(|error| with_causes(&error))?;
        let mut declared: Vec<_> =
            files.iter().filter_map(|file| SchemaFile::read(*file, findings)).collect();
        let entity_types = loop {
            let fragments = declared.iter().map(|file| file.fragment.clone());
            let error = match Schema::from_schema_fragments(fragments.chain([built_in.clone()])) {
                Ok(schema) => break schema,
                Err(error) if declared.is_empty() => return Err(with_causes(&error)),
                Err(error) => error,
            };
            let finding = Finding::from_cedar("", 0..0, &error);
            let blamed = declared
                .iter()
                .rposition(|file| file.is_source_of(&finding, &error))
                .unwrap_or(declared.len() - 1);
            let file = declared.remove(blamed).source.name.to_owned();
            findings.push(Finding { file, ..finding });
        };
        let mut json = built_in_types();
        for file in declared {
            merge(&mut json, file.json, 3);
        }
        Ok(Self { entity_types, json, with_actions: OnceLock::new() })
    }

    pub fn type_names(&self) -> Vec<String> {
        let names = self.entity_types.entity_types().map(ToString::to_string);
        names.filter(|name| !name.starts_with(RESERVED_NAMESPACE) && name != "Call").collect()
    }

    pub fn to_json(&self) -> &Value {
        &self.json
    }

    pub fn to_cedar(&self) -> Result<String, String> {
        let fragment = SchemaFragment::from_json_value(self.json.clone())
            .map_err(|error| with_causes(&error))?;
        fragment.to_cedarschema().map_err(|error| with_causes(&error))
    }

    /// The whole schema, once [`Self::add_actions`] has run.
    pub(super) fn with_actions(&self) -> Result<&Schema, String> {
        let schema = self.with_actions.get_or_init(|| self.build());
        schema.as_ref().map_err(String::clone)
    }

    fn build(&self) -> Result<Schema, String> {
        Schema::from_json_value(self.json.clone()).map_err(|error| with_causes(&error))
    }

    pub fn entity_schema(&self) -> &ValidatorSchema {
        self.entity_types.as_ref()
    }

    /// Whether entities of the type say anything beyond their id.
    pub(super) fn describes(&self, entity_type: &EntityType) -> bool {
        let schema = self.entity_schema();
        let has_parents =
            schema.ancestors(entity_type).is_some_and(|mut parents| parents.next().is_some());
        let Some(declared) = schema.get_entity_type(entity_type) else { return has_parents };
        let has_attributes = declared.attributes().iter().next().is_some();
        has_parents || has_attributes || declared.tag_type().is_some()
    }

    /// Declares the actions and their groups, and returns the whole schema.
    pub(super) fn add_actions(&mut self, sources: &Sources<'_>) -> Result<Schema, String> {
        let Sources { backends, tools, derivations, histories, .. } = *sources;
        // Declared once, and named in the context of each tool.
        let mut shared = Map::new();
        if !derivations.is_empty() {
            let derived = self.declare("Derived", derived::cedar_type(derivations));
            self.json[""]["entityTypes"]["Call"]["shape"]["attributes"]["derived"] =
                derived.clone();
            shared.insert("derived".into(), derived);
        }
        if !histories.is_empty() {
            shared
                .insert("history".into(), self.declare("History", history::cedar_type(histories)));
        }
        let mut actions = Map::new();
        for risk in Risk::ALL {
            actions.insert(risk.name().to_owned(), json!({}));
        }
        for backend in backends {
            actions.insert(format!("{backend}/*"), json!({}));
        }
        let scopes = json!({ "scopes": strings() });
        actions.insert(
            DELEGATE.into(),
            json!({ "appliesTo": applies_to(&["User", "Agent"], "Agent", scopes) }),
        );
        actions.insert(
            APPROVE.into(),
            json!({ "appliesTo": applies_to(&["User"], "Call", json!({})) }),
        );
        for (tool, arguments) in tools {
            let resource = resource_type_of(tool);
            let mut context = json!({
                "input": record(arguments),
                "approved": { "type": "Boolean" },
                "exposure": strings(),
            });
            merge(&mut context, shared.clone().into(), 1);
            let action = json!({
                "memberOf": [{ "id": format!("{}/*", tool.backend) }, { "id": tool.risk.name() }],
                "appliesTo": applies_to(&["User", "Agent"], resource, context),
            });
            actions.insert(tool.id.clone(), action);
        }
        self.json[""]["actions"] = actions.into();
        self.build()
    }

    /// Declares a common type of perpro's own, and returns a reference to it.
    fn declare(&mut self, name: &str, definition: Value) -> Value {
        self.json[RESERVED_NAMESPACE]["commonTypes"][name] = definition;
        json!({ "type": format!("{RESERVED_NAMESPACE}::{name}") })
    }
}

/// One `*.cedarschema` file.
struct SchemaFile<'a> {
    source: FileText<'a>,
    fragment: SchemaFragment,
    json: Value,
}

impl<'a> SchemaFile<'a> {
    fn read(source: FileText<'a>, findings: &mut Vec<Finding>) -> Option<Self> {
        let file = match Self::parse(source) {
            Ok(file) => file,
            Err(finding) => {
                findings.push(finding);
                return None;
            }
        };
        let reserved = file.reserved_names();
        if reserved.is_empty() {
            return Some(file);
        }
        for (name, why) in reserved {
            let start = source.text.find(name).unwrap_or(0);
            let message = format!("cannot declare `{name}`: {why}");
            findings.push(Finding::error(source.name, start..start + name.len(), message));
        }
        None
    }

    fn parse(source: FileText<'a>) -> Result<Self, Finding> {
        let FileText { name, text } = source;
        if let Some(at) = too_deep(text) {
            let message = format!("types are nested more than {MAX_TYPE_DEPTH} deep");
            return Err(Finding::error(name, at..at + 1, message));
        }
        let parsed = SchemaFragment::from_cedarschema_str(text);
        let (fragment, _) = parsed.map_err(|error| Finding::from_cedar(name, 0..0, &error))?;
        let json = fragment.clone().to_json_value();
        let json = json.map_err(|error| Finding::from_cedar(name, 0..0, &error))?;
        Ok(Self { source, fragment, json })
    }

    /// The names that the file declares but may not, each with the reason.
    fn reserved_names(&self) -> BTreeSet<(&str, &'static str)> {
        let mut reserved = BTreeSet::new();
        for (namespace, content) in self.json.as_object().into_iter().flatten() {
            let names = |kind: &str| content[kind].as_object().into_iter().flat_map(Map::keys);
            for name in names("actions") {
                reserved.insert((name.as_str(), "actions come from the tools in backends/"));
            }
            for name in names("entityTypes").chain(names("commonTypes")).chain([namespace]) {
                if is_built_in(name) {
                    reserved.insert((name.as_str(), "the name is perpro's own"));
                }
            }
        }
        reserved
    }

    /// Whether the error is in this file. Cedar names no file, but can show the text around an
    /// error.
    fn is_source_of(&self, finding: &Finding, error: &dyn miette::Diagnostic) -> bool {
        let text = self.source.text;
        let span = finding.span.clone().into();
        let excerpt = error.source_code().and_then(|code| code.read_span(&span, 2, 2).ok());
        let Some(excerpt) = excerpt else {
            let quoted_name = finding.message.split('`').nth(1);
            return quoted_name.is_some_and(|name| text.contains(name));
        };
        let rest = text.as_bytes().get(excerpt.span().offset()..);
        rest.is_some_and(|rest| rest.starts_with(excerpt.data()))
    }
}

/// The offset at which brackets first nest too deeply for Cedar, which recurses on them.
fn too_deep(text: &str) -> Option<usize> {
    let mut depth = 0_usize;
    let mut in_comment = false;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'\n' => in_comment = false,
            _ if in_comment => {}
            b'/' => in_comment = text[at..].starts_with("//"),
            b'<' | b'{' => depth += 1,
            b'>' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_TYPE_DEPTH {
            return Some(at);
        }
    }
    None
}

fn merge(into: &mut Value, from: Value, depth: usize) {
    match from {
        Value::Object(members) if depth > 0 && into.is_object() => {
            for (key, value) in members {
                merge(&mut into[key], value, depth - 1);
            }
        }
        value => *into = value,
    }
}

fn built_in_types() -> Value {
    let string = json!({ "type": "String" });
    let with_id = attributes(json!({ "id": string }));
    let call = json!({
        "user": entity("User"),
        "agent": entity("Agent"),
        "tool": string,
        "risk": string,
        "reasons": strings(),
    });
    json!({
        "": { "actions": {}, "entityTypes": {
            "User": { "memberOfTypes": ["Group"], "shape": with_id, "tags": string },
            "Group": { "memberOfTypes": ["Group"] },
            "Agent": { "memberOfTypes": ["AgentGroup"], "shape": with_id },
            "AgentGroup": { "memberOfTypes": ["AgentGroup"] },
            "Backend": {},
            "Call": { "shape": attributes(call) },
        }},
        RESERVED_NAMESPACE: { "actions": {}, "entityTypes": { "Opaque": {} } },
    })
}

fn applies_to(principals: &[&str], resource: &str, mut context: Value) -> Value {
    context["user"] = entity("User");
    context["agent"] = entity("Agent");
    context["now"] = json!({ "type": "Extension", "name": "datetime" });
    json!({
        "principalTypes": principals,
        "resourceTypes": [resource],
        "context": attributes(context),
    })
}

fn record(record: &RecordShape) -> Value {
    let fields = record.fields.iter().map(|(name, field)| {
        let mut attribute = cedar_type(&field.shape);
        attribute["required"] = record.always_has(name).into();
        (name.clone(), attribute)
    });
    attributes(fields.collect())
}

fn cedar_type(shape: &Shape) -> Value {
    match shape {
        Shape::Bool => json!({ "type": "Boolean" }),
        Shape::Long => json!({ "type": "Long" }),
        Shape::Decimal => json!({ "type": "Extension", "name": "decimal" }),
        Shape::String => json!({ "type": "String" }),
        Shape::Set(element) => json!({ "type": "Set", "element": cedar_type(element) }),
        Shape::Record(fields) => record(fields),
        Shape::Opaque(_) | Shape::Presence | Shape::Undeclared => entity("Perpro::Opaque"),
    }
}

fn attributes(attributes: Value) -> Value {
    json!({ "type": "Record", "attributes": attributes })
}

fn entity(name: &str) -> Value {
    json!({ "type": "Entity", "name": name })
}

fn strings() -> Value {
    json!({ "type": "Set", "element": { "type": "String" } })
}
