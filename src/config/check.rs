//! Settings that are each well formed, but unsafe or at odds with another.

use super::{Config, Environment, WebhookFormat, variable};
use crate::{
    bundle::{NAME_RULE, is_name},
    files::{Diagnostic, Diagnostics, TomlFile},
    identity::{IssuerSettings, SignIn},
    model::{Duration, secure_url, text::quote},
    upstream::UpstreamSettings,
};

/// Parsing and validation recurse once for each level.
const MAX_JSON_DEPTH: usize = 100;
/// Leaves room for every member of an entry, however many are cut.
const MIN_LOG_ENTRY_BYTES: usize = 4096;

pub fn run(
    config: &Config,
    file: &TomlFile<'_>,
    environment: Environment<'_>,
    diagnostics: &mut Diagnostics,
) {
    let mut checker = Checker { config, file, environment, diagnostics };
    checker.server();
    checker.limits();
    for (name, upstream) in &config.upstreams {
        checker.upstream(name, upstream);
    }
    for (name, issuer) in &config.issuers {
        checker.issuer(name, issuer);
        checker.sign_in(name, issuer);
        let earlier = config.issuers.iter().take_while(|(other_name, _)| *other_name != name);
        for (other_name, other) in earlier {
            checker.issuer_pair(name, issuer, other_name, other);
        }
    }
}

struct Checker<'a> {
    config: &'a Config,
    file: &'a TomlFile<'a>,
    environment: Environment<'a>,
    diagnostics: &'a mut Diagnostics,
}

impl Checker<'_> {
    fn server(&mut self) {
        let config = self.config;
        self.url(&["url"], &config.url);
        if config.url.contains(['?', '#']) {
            self.report(
                &["url"],
                "url cannot have a query or a fragment",
                "it is the `iss` of every token",
            );
        }
        match (&config.tls_certificate_file, &config.tls_key_file) {
            (Some(_), None) => {
                self.report(&["tls_certificate_file"], "TLS needs a key too", "set tls_key_file")
            }
            (None, Some(_)) => self.report(
                &["tls_key_file"],
                "TLS needs a certificate too",
                "set tls_certificate_file",
            ),
            (None, None)
                if !config.listen.ip().to_canonical().is_loopback() && !config.allow_plaintext =>
            {
                let help = "set tls_certificate_file and tls_key_file, \
                            or allow_plaintext = true if a proxy provides TLS";
                self.report(
                    &["listen"],
                    "listening off loopback without TLS would expose tokens and secrets",
                    help,
                );
            }
            _ => {}
        }
        if let Err(why) = config.ledger_location(self.environment) {
            self.report(
                &["ledger"],
                &why,
                "write it like \"sqlite:perpro.db\" or \"postgres://perpro@host/database\"",
            );
        }
        if !(1..=1000).contains(&config.ledger_connections) {
            self.report(
                &["ledger_connections"],
                "ledger_connections must be between 1 and 1000",
                "leave it out for the default",
            );
        }
        if config.policies.as_os_str().is_empty() {
            self.report(
                &["policies"],
                "policies names no folder",
                "write \".\" for the folder of this file",
            );
        }
        if config.retention < Duration::days(1) {
            self.report(
                &["retention"],
                "retention must be at least 24h",
                "a retry after that time runs the tool again",
            );
        }
        if config
            .console
            .as_ref()
            .is_some_and(|it| it.auditors.is_empty() && it.operators.is_empty())
        {
            let help = "name a group in auditors or in operators";
            self.report(&["console"], "nobody could open the console", help);
        }
        if let Some(webhook) = &config.webhook {
            self.url(&["webhook", "url"], &webhook.url);
            if webhook.events.is_empty() {
                let help = "list \"opened\", \"decided\" or both";
                self.report(&["webhook", "events"], "the webhook would be told nothing", help);
            }
            let has_one_secret = match (&webhook.secret_env, &webhook.secret_file) {
                (None, None) => webhook.format == WebhookFormat::Slack,
                (variable, file) => variable.is_some() != file.is_some(),
            };
            if !has_one_secret {
                self.report(
                    &["webhook"],
                    "the webhook needs one secret to sign with",
                    "set secret_env or secret_file",
                );
            }
        }
    }

    fn limits(&mut self) {
        let limits = self.config.limits;
        for (key, value) in [
            ("token_bytes", limits.token_bytes),
            ("arguments_bytes", limits.arguments_bytes),
            ("entities_bytes", limits.entities_bytes),
            ("result_bytes", limits.result_bytes),
            ("request_bytes", limits.request_bytes),
            ("json_depth", limits.json_depth),
            ("json_containers", limits.json_containers),
            ("log_entry_bytes", limits.log_entry_bytes),
            ("unsettled", limits.unsettled),
            ("approvals_per_delegation", limits.approvals_per_delegation),
            ("approvals_per_user", limits.approvals_per_user),
            ("connections", limits.connections),
            ("concurrent_requests", limits.concurrent_requests),
            ("buffered_bytes", limits.buffered_bytes),
            ("reply_bytes", limits.reply_bytes),
            ("upstream_calls", limits.upstream_calls),
            ("requests_per_user", limits.requests_per_user()),
            ("requests_per_agent", limits.requests_per_agent()),
            ("requests_per_backend", limits.requests_per_backend()),
        ] {
            let min = if key == "log_entry_bytes" { MIN_LOG_ENTRY_BYTES } else { 1 };
            let max = if key == "json_depth" { MAX_JSON_DEPTH } else { i32::MAX as usize };
            if !(min..=max).contains(&value) {
                self.report(
                    &["limits", key],
                    &format!("{key} must be between {min} and {max}"),
                    "leave it out for the default",
                );
            }
        }
    }

    fn upstream(&mut self, name: &str, upstream: &UpstreamSettings) {
        let at = |key| ["upstreams", name, key];
        if !is_name(name) {
            let message = format!("{} cannot be the name of a backend", quote(name));
            self.report(&["upstreams", name], &message, NAME_RULE);
        }
        let is_one_way = "set either command or url";
        match (upstream.command.as_deref(), &upstream.url) {
            (None, None) => {
                self.report(&["upstreams", name], "the upstream is nowhere", is_one_way)
            }
            (Some(_), Some(_)) => {
                self.report(&at("url"), "the upstream is in two places", is_one_way)
            }
            (Some([]), None) => {
                self.report(
                    &at("command"),
                    "the command is empty",
                    "list the program and its arguments",
                );
            }
            (Some(_), None) if !upstream.headers_from_env.is_empty() => {
                self.report(&at("headers_from_env"), "a command takes no headers", "use env_from");
            }
            (None, Some(_)) if !upstream.env.is_empty() || !upstream.env_from.is_empty() => {
                self.report(&at("url"), "a url takes no environment", "use headers_from_env");
            }
            (None, Some(url)) => self.url(&at("url"), url),
            (Some(_), None) => {}
        }
        if upstream.max_sessions == 0 {
            self.report(
                &at("max_sessions"),
                "max_sessions must be at least 1",
                "leave it out for the default",
            );
        }
    }

    fn issuer(&mut self, name: &str, issuer: &IssuerSettings) {
        let at = |key| ["issuers", name, key];
        if issuer.issuer.is_empty() || issuer.issuer.iter().any(String::is_empty) {
            self.report(
                &at("issuer"),
                "the issuer is empty",
                "copy the `iss` claim of one of its tokens",
            );
        } else if issuer.issuer.contains(&self.config.url) {
            self.report(
                &at("issuer"),
                "this is the server's own url",
                "an issuer is an outside identity provider",
            );
        }
        if issuer.audience.is_empty() && issuer.approver_audience.is_empty() {
            self.report(
                &at("audience"),
                "the audience check cannot be switched off",
                "list the `aud` that tokens for perpro have",
            );
        }
        if let Some(shared) =
            issuer.approver_audience.iter().find(|audience| issuer.audience.contains(audience))
        {
            let message = format!("{} is an audience for agents and for approvers", quote(shared));
            self.report(
                &at("approver_audience"),
                &message,
                "a token that can be exchanged can never approve: use another",
            );
        }
        if issuer.login_links && !issuer.issues_users() {
            let message = "an issuer of agents cannot sign people in";
            self.report(&at("login_links"), message, "set issues = \"both\"");
        }
        if issuer.groups_separator.as_ref().is_some_and(String::is_empty) {
            let help = "write the text between two groups, such as \",\"";
            self.report(&at("groups_separator"), "groups_separator is empty", help);
        }
        if issuer.groups_granted_by.as_ref().is_some_and(Vec::is_empty) {
            let message = "groups_granted_by is empty, so no role would count";
            self.report(&at("groups_granted_by"), message, "list your organization's id");
        }
        match (&issuer.jwks_file, &issuer.jwks_url) {
            (Some(_), Some(_)) => self.report(
                &at("jwks_url"),
                "the keys have two sources",
                "keep jwks_file or jwks_url",
            ),
            (None, Some(url)) => self.url(&at("jwks_url"), url),
            (None, None) => self.url(&at("discovery_url"), &issuer.discovery()),
            (Some(_), None) => {}
        }
        if let Some(introspection) = &issuer.introspection {
            let url = introspection.url.clone().unwrap_or_else(|| issuer.discovery());
            self.url(&at("introspection"), &url);
            if introspection.client_secret_env.is_some()
                == introspection.client_secret_file.is_some()
            {
                self.report(
                    &at("introspection"),
                    "introspection needs one client secret",
                    "set client_secret_env or client_secret_file",
                );
            }
        }
    }

    fn sign_in(&mut self, name: &str, issuer: &IssuerSettings) {
        let Some(sign_in) = &issuer.sign_in else { return };
        let at = |key| ["issuers", name, "sign_in", key];
        let client = &sign_in.client_id;
        self.url(&["issuers", name, "sign_in"], &issuer.discovery());
        if !issuer.issues_users() {
            self.report(
                &at("client_id"),
                "an issuer of agents cannot sign people in",
                "set issues = \"both\"",
            );
        }
        if client.is_empty() {
            self.report(
                &at("client_id"),
                "client_id is empty",
                "register perpro as a client at the issuer",
            );
        } else if issuer.audience.contains(client) {
            let message = format!(
                "{} is an audience for agents, so its ID tokens could be exchanged",
                quote(client)
            );
            self.report(&at("client_id"), &message, "register a client that only the pages use");
        } else if issuer.approver_clients.as_ref().is_some_and(|clients| !clients.contains(client))
        {
            self.report(
                &at("client_id"),
                &format!("{} is not in approver_clients", quote(client)),
                "add it there",
            );
        }
        if sign_in.client_secret_env.is_some() && sign_in.client_secret_file.is_some() {
            let help = "keep client_secret_env or client_secret_file";
            self.report(&at("client_secret_file"), "the client secret has two sources", help);
        }
        if let Some(own) =
            SignIn::OWN_PARAMETERS.into_iter().find(|own| sign_in.parameters.contains_key(*own))
        {
            self.report(&at("parameters"), &format!("perpro sets {own} itself"), "leave it out");
        }
    }

    fn issuer_pair(
        &mut self,
        name: &str,
        issuer: &IssuerSettings,
        other_name: &str,
        other: &IssuerSettings,
    ) {
        let at = |key| ["issuers", name, key];
        let other_name = quote(other_name);
        if issuer.issuer.iter().any(|spelling| other.issuer.contains(spelling)) {
            let help = "merge the two; issues = \"both\" takes users and agents";
            self.report(&at("issuer"), &format!("{other_name} has the same issuer"), help);
        }
        if issuer.introspection.is_some() && other.introspection.is_some() {
            let help = "an opaque token does not say whose it is, \
                        and must not be shown to another provider";
            self.report(
                &at("introspection"),
                &format!("{other_name} already has introspection"),
                help,
            );
        }
        let own = &issuer.prefix;
        let theirs = &other.prefix;
        let overlap = own.is_empty() == theirs.is_empty()
            && (own.starts_with(theirs) || theirs.starts_with(own));
        if overlap && issuer.issues_users() && other.issues_users() {
            let help = "give each issuer of users a prefix that begins no other; \
                        one of them may have none";
            self.report(
                &at("prefix"),
                &format!("this issuer's names could collide with those of {other_name}"),
                help,
            );
        }
    }

    fn url(&mut self, at: &[&str], url: &str) {
        if let Err(why) = secure_url(url) {
            self.report(at, &why, "use https, or http on loopback");
        }
    }

    /// Reports an error at the setting, or at the environment variable that overrides it.
    fn report(&mut self, at: &[&str], message: &str, help: &str) {
        let name = variable(at);
        let is_overridden = (self.environment)(&name).is_some();
        let diagnostic = if is_overridden {
            Diagnostic::about_file(&name, message)
        } else {
            self.file.error(at, message)
        };
        self.diagnostics.push(diagnostic.help(help));
    }
}
