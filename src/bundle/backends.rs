//! `backends/NAME.toml`: a backend and its tools.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use serde::Deserialize;

use super::{Catalog, Folder, NAME_RULE, is_name};
use crate::{
    files::{Diagnostic, Diagnostics, Source, TomlFile},
    json::{Formats, Json, Schema, Selection, Selector},
    model::{
        Backend, DEFAULT_LEASE, Destinations, Duration, Label, Labels, MAX_APPROVERS, Mode,
        ResourceBinding, Risk, SecretHashes, Summary, Tool,
        text::{quote, suggest},
    },
    policy::{NotHeld, RecordShape, Resolved, is_built_in},
    rules::exposure::trusted_domain,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BackendFile {
    #[serde(default)]
    secret_sha256: SecretHashes,
    resource_uri: Option<String>,
    check_formats: Option<bool>,
    #[serde(default)]
    mode: Mode,
    #[serde(default)]
    entity_types: BTreeSet<String>,
    #[serde(default)]
    tools: BTreeMap<String, ToolEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolEntry {
    scope: String,
    risk: Option<Risk>,
    approval: Option<ApprovalEntry>,
    approvers: Option<usize>,
    standing_approval: Option<Duration>,
    #[serde(default)]
    repeatable: bool,
    repeat_window: Option<Duration>,
    lease: Option<Duration>,
    #[serde(default)]
    labels: Labels,
    destinations: Option<DestinationsEntry>,
    resource: Option<ResourceEntry>,
    summary: Option<String>,
    log_arguments: Option<toml::Value>,
    #[serde(default)]
    description: String,
    title: Option<String>,
    annotations: Option<serde_json::Map<String, serde_json::Value>>,
    upstream_sha256: Option<String>,
    input_schema: toml::Value,
    output_schema: Option<toml::Value>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum ApprovalEntry {
    Always,
    Policy,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DestinationsEntry {
    arguments: Vec<String>,
    domains: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResourceEntry {
    r#type: String,
    id_from: String,
}

/// Reads every backend's file. `types` are the Cedar entity types, if all of them are known.
pub fn read(folder: &Folder, types: Option<&[String]>, diagnostics: &mut Diagnostics) -> Catalog {
    let mut catalog = Catalog::default();
    for (name, source) in folder.backends() {
        let errors_before = diagnostics.error_count();
        if !is_name(name) || catalog.backends.contains_key(name) {
            let message = format!("{} cannot be the name of a backend", quote(name));
            let help = format!("{NAME_RULE}, and each name once");
            diagnostics.push(Diagnostic::about_file(&source.path, message).help(help));
        }
        if let Some(file) = TomlFile::parse(source, diagnostics)
            && let Some(entry) = file.read::<BackendFile>(diagnostics)
        {
            let formats = match entry.check_formats {
                Some(false) => Formats::Unchecked,
                Some(true) | None => Formats::Checked,
            };
            let mut reader = Reader { file: &file, backend: name, formats, types, diagnostics };
            reader.add_backend(entry, &mut catalog);
        }
        if diagnostics.error_count() > errors_before {
            catalog.broken.push(name.to_owned());
        }
    }
    catalog
}

/// Checks one backend's file, and turns its entries into the model's types.
struct Reader<'a> {
    file: &'a TomlFile<'a>,
    backend: &'a str,
    formats: Formats,
    types: Option<&'a [String]>,
    diagnostics: &'a mut Diagnostics,
}

impl Reader<'_> {
    fn add_backend(&mut self, entry: BackendFile, catalog: &mut Catalog) {
        if let Some(uri) = &entry.resource_uri {
            self.check_resource_uri(uri, catalog);
        }
        for name in &entry.entity_types {
            self.check_fact_type(name);
        }
        let mut scopes = BTreeSet::new();
        for (name, tool) in entry.tools {
            scopes.insert(tool.scope.clone());
            if let Some((tool, arguments)) = self.tool(name, tool) {
                catalog.arguments.insert(tool.id.clone(), arguments);
                catalog.tools.insert(tool.id.clone(), Arc::new(tool));
            }
        }
        let BackendFile { secret_sha256: secrets, resource_uri, entity_types, mode, .. } = entry;
        let name = self.backend.to_owned();
        let backend =
            Backend { name: name.clone(), secrets, resource_uri, entity_types, scopes, mode };
        catalog.backends.insert(name, Arc::new(backend));
    }

    fn check_resource_uri(&mut self, uri: &str, catalog: &Catalog) {
        let at = ["resource_uri"];
        // RFC 8707 section 2.
        if !url::Url::parse(uri).is_ok_and(|url| url.fragment().is_none()) {
            let help = "write it in full, with no #fragment";
            self.report(&at, "resource_uri is not an absolute URI", help);
            return;
        }
        let mut others = catalog.backends.values();
        if let Some(other) = others.find(|other| other.resource_uri.as_deref() == Some(uri)) {
            let message = format!("the backend {} has the same resource_uri", quote(&other.name));
            self.report(
                &at,
                &message,
                "give each backend its own, so that a token is for only one",
            );
        }
    }

    /// Checks that the backend may send entities of this type.
    fn check_fact_type(&mut self, name: &str) {
        let at = ["entity_types", name];
        if is_built_in(name) {
            let message = format!("a backend cannot send entities of type {}", quote(name));
            let help = "users, agents and groups come from tokens and the bundle alone";
            self.report(&at, &message, help);
        } else {
            self.check_type(&at, name);
        }
    }

    fn tool(&mut self, name: String, entry: ToolEntry) -> Option<(Tool, RecordShape)> {
        let at = |key| ["tools", name.as_str(), key];
        if name.is_empty() || name == "*" {
            self.report(
                &["tools", &name],
                &format!("a tool cannot be named {}", quote(&name)),
                "give it another name",
            );
            return None;
        }
        if !is_scope(&entry.scope) {
            self.report(
                &at("scope"),
                "a scope is one word of printable ASCII",
                "write it like \"orders:read\"",
            );
        }
        let output =
            entry.output_schema.and_then(|schema| self.schema(&at("output_schema"), schema));
        let input = self.schema(&at("input_schema"), entry.input_schema)?;
        let Some(arguments) = RecordShape::of_arguments(input.source()) else {
            self.report(
                &at("input_schema"),
                "arguments are always an object",
                "give the schema \"type\": \"object\"",
            );
            return None;
        };

        let summary = match &entry.summary {
            Some(template) => self.summary(&at("summary"), template, &arguments)?,
            None => Summary::plain(&name),
        };
        let logged_arguments =
            self.logged_arguments(&at("log_arguments"), entry.log_arguments, &arguments);
        let resource =
            entry.resource.map(|resource| self.resource(&at("resource"), resource, &arguments));
        let destinations = entry
            .destinations
            .map(|it| self.destinations(&at("destinations"), it, entry.labels, &arguments));

        let risk = entry.risk.unwrap_or(Risk::Irreversible);
        if risk == Risk::Read && entry.repeat_window.is_some() {
            let help = "a read has no effect to repeat; count reads in history.toml";
            self.report(&at("repeat_window"), "a read cannot have a repeat_window", help);
        }
        let always_needs_approval = match entry.approval {
            Some(approval) => approval == ApprovalEntry::Always,
            None => risk == Risk::Irreversible,
        };
        let approvers = entry.approvers.unwrap_or(1);
        if !(1..=MAX_APPROVERS).contains(&approvers) {
            let message = format!("approvers must be between 1 and {MAX_APPROVERS}");
            self.report(&at("approvers"), &message, "to ask nobody, set approval = \"policy\"");
        } else if approvers > 1 && entry.standing_approval.is_some() {
            let message = "a call that needs several people can have no standing approval";
            let warning = self.file.error(&at("standing_approval"), message);
            self.diagnostics.push(warning.help("remove one of the two settings").into_warning());
        }
        let is_hash =
            |text: &String| text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !entry.upstream_sha256.as_ref().is_none_or(is_hash) {
            let message = "upstream_sha256 is 64 hexadecimal digits";
            self.report(&at("upstream_sha256"), message, "`perpro import --update` writes it");
        }
        let tool = Tool {
            id: format!("{}/{name}", self.backend),
            backend: self.backend.to_owned(),
            name,
            description: entry.description,
            title: entry.title,
            annotations: entry.annotations,
            upstream_sha256: entry.upstream_sha256.map(|hash| hash.to_ascii_lowercase()),
            scope: entry.scope,
            risk,
            always_needs_approval,
            approvers,
            standing_approval: entry.standing_approval,
            repeatable: entry.repeatable,
            repeat_window: entry.repeat_window,
            lease: entry.lease.unwrap_or(DEFAULT_LEASE),
            labels: entry.labels,
            destinations,
            resource,
            summary,
            logged_arguments,
            input,
            output,
        };
        Some((tool, arguments))
    }

    fn summary(&mut self, at: &[&str], template: &str, arguments: &RecordShape) -> Option<Summary> {
        match Summary::parse(template, |text| self.selector(at, arguments, text)) {
            Ok(summary) => Some(summary),
            Err(why) => {
                self.report(at, &why, "write {argument}, or {{ for a brace");
                None
            }
        }
    }

    fn schema(&mut self, at: &[&str], value: toml::Value) -> Option<Schema> {
        let schema = match compile_schema(self.file.source, self.file.span(at), value, self.formats)
        {
            Ok(schema) => schema,
            Err(error) => {
                self.diagnostics.push(*error);
                return None;
            }
        };
        if self.formats == Formats::Unchecked {
            return Some(schema);
        }
        for format in schema.misspelt_formats() {
            let written = quote(format.written);
            let message = format!("the format {written} is not known, so it checks nothing");
            let help = format!("did you mean {}?", quote(&format.meant));
            self.diagnostics.push(self.file.error(at, message).help(help).into_warning());
        }
        Some(schema)
    }

    /// Reads `log_arguments`. Returns `None` for `"all"`.
    fn logged_arguments(
        &mut self,
        at: &[&str],
        value: Option<toml::Value>,
        arguments: &RecordShape,
    ) -> Option<Selection> {
        let mut logged = Selection::default();
        match value {
            None => {}
            Some(value) if value.as_str() == Some("all") => return None,
            Some(value) => match value.try_into::<Vec<String>>() {
                Ok(texts) => {
                    texts.iter().for_each(|it| logged.add(self.selector(at, arguments, it)))
                }
                Err(_) => {
                    let message = "log_arguments is a list of names, or \"all\"";
                    self.report(at, message, "write it like [\"order_id\"]");
                }
            },
        }
        Some(logged)
    }

    fn resource(
        &mut self,
        at: &[&str],
        entry: ResourceEntry,
        arguments: &RecordShape,
    ) -> ResourceBinding {
        self.check_type(at, &entry.r#type);
        let id_from = self.deciding_selector(at, arguments, &entry.id_from);
        let message = format!("the argument {} cannot be an id", quote(&entry.id_from));
        if id_from.is_plural() {
            self.report(at, &message, "a call has one resource, so id_from takes no *");
        } else if arguments.resolve(&entry.id_from).is_ok_and(|it| !it.shape.could_be_amount()) {
            self.report(at, &message, "make it a string or an integer");
        }
        ResourceBinding { entity_type: entry.r#type, id_from }
    }

    fn destinations(
        &mut self,
        at: &[&str],
        entry: DestinationsEntry,
        labels: Labels,
        arguments: &RecordShape,
    ) -> Destinations {
        if !labels.has(Label::SendsOut) {
            self.report(
                at,
                "destinations are only for a tool that sends out",
                "add \"sends_out\" to its labels",
            );
        }
        let mut selection = Selection::default();
        for text in &entry.arguments {
            selection.add(self.deciding_selector(at, arguments, text));
        }
        let mut domains = BTreeSet::new();
        for text in &entry.domains {
            match trusted_domain(text) {
                Some(domain) => {
                    domains.insert(domain);
                }
                None => self.report(
                    at,
                    &format!("{} is not a host name", quote(text)),
                    "write it like \"example.com\", or \"*.example.com\" for all below that",
                ),
            }
        }
        Destinations { arguments: selection, domains }
    }

    /// Reads a selector whose value affects a decision even when it is left out.
    fn deciding_selector(&mut self, at: &[&str], arguments: &RecordShape, text: &str) -> Selector {
        if arguments.resolve(text).is_ok_and(|resolved| resolved.default_varies) {
            let message = format!("the default of {} depends on other arguments", quote(text));
            self.report(at, &message, "give it one default, or none");
        }
        self.selector(at, arguments, text)
    }

    fn selector(&mut self, at: &[&str], arguments: &RecordShape, text: &str) -> Selector {
        match arguments.resolve(text) {
            Ok(Resolved { selector, .. }) => selector,
            Err(NotHeld { what, help }) => {
                self.report(at, &format!("input_schema declares {what}"), &help);
                Selector::parse(text, false)
            }
        }
    }

    fn check_type(&mut self, at: &[&str], name: &str) {
        let Some(types) = self.types else { return };
        if !types.iter().any(|known| known == name) {
            let message = format!("no *.cedarschema file declares the type {}", quote(name));
            self.report(at, &message, &suggest(name, types.iter().map(String::as_str)));
        }
    }

    fn report(&mut self, at: &[&str], message: &str, help: &str) {
        self.diagnostics.push(self.file.error(at, message).help(help));
    }
}

/// RFC 6749 section 3.3.
fn is_scope(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_graphic() && byte != b'"' && byte != b'\\';
    !text.is_empty() && text.bytes().all(is_allowed)
}

/// Compiles the JSON Schema that is written at `span`, as JSON text or as a table.
fn compile_schema(
    source: &Source,
    span: Range<usize>,
    value: toml::Value,
    formats: Formats,
) -> Result<Schema, Box<Diagnostic>> {
    let unusable = |span, why: String| {
        Box::new(source.error(span, format!("the schema cannot be used: {why}")))
    };
    let compiled = match value {
        toml::Value::String(text) => match Json::parse(&text, 2 * Json::DEFAULT_DEPTH) {
            Ok(json) => Schema::compile_exact(&json, formats),
            Err(error) => {
                let written = source.text.get(span.clone());
                let start = match written.and_then(|written| written.find(&text)) {
                    Some(text_start) => span.start + text_start + error.offset(),
                    None => span.start,
                };
                return Err(unusable(start..start + 1, error.to_string()));
            }
        },
        table @ toml::Value::Table(_) => match serde_json::to_value(table) {
            Ok(json) => Schema::compile(json, formats),
            Err(error) => Err(error.to_string()),
        },
        _ => Err("it must be JSON text or a table".into()),
    };
    compiled.map_err(|why| unusable(span, why))
}
