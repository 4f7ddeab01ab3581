//! The manual stays in step with the product.

use std::{collections::BTreeSet, fs, path::Path};

use perpro::proto::{Decision, authorization_service_client::AuthorizationServiceClient};
use serde_json::Value;

use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The text of every file in `folder` that has `extension`, joined.
fn read_all(folder: &str, extension: &str) -> String {
    let mut text = String::new();
    for entry in Path::new(ROOT).join(folder).read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|found| found == extension) {
            text += &fs::read_to_string(path).unwrap();
        }
    }
    text
}

/// The code blocks of a Markdown text that are in `language`.
fn blocks(text: &str, language: &str) -> Vec<String> {
    text.split(&format!("```{language}\n"))
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect()
}

#[test]
fn every_recipe_is_from_a_bundle_whose_tests_exercise_every_policy() {
    let examples = ["examples/recipes", "examples/arguments", "examples/history"];
    let tested = examples.map(|it| read_all(it, "cedar")).concat() + &read_all("policies", "cedar");
    let recipes = blocks(&read_all("docs", "md"), "cedar");
    assert!(recipes.len() >= 8);
    for recipe in &recipes {
        assert!(tested.contains(recipe), "not tested:\n{recipe}");
    }

    let project = Project::empty();
    for example in examples {
        let bundle = format!("{ROOT}/{example}");
        let report = |command| -> Value {
            let output = project.command(&[command, &bundle, "--json"]).output().unwrap();
            serde_json::from_slice(&output.stdout).unwrap()
        };
        let check = report("check");
        let test = report("test");
        assert_eq!(check["diagnostics"].to_string(), "[]");
        assert_eq!(test["unexercised"].to_string(), "[]");
        assert_eq!(test["ok"], true);
    }
}

#[tokio::test]
async fn a_backend_can_be_added_as_the_policy_guide_says() {
    let guide =
        include_str!("../../docs/policies.md").split("### Adding a backend").nth(1).unwrap();
    let project = Project::new();
    let made = project.run("secret --json").json();
    let secret = made["secret"].as_str().unwrap();
    let hash = made["secret_sha256"].as_str().unwrap();
    project.write("secrets/billing", secret);
    let backend = blocks(guide, "toml")[0].replace("HASH", hash);
    project.write("policies/backends/billing.toml", &backend);
    project.edit("policies/agents.toml", r#""mail"]"#, r#""mail", "billing"]"#);
    project.edit("policies/agents.toml", r#""mail:send"]"#, r#""mail:send", "billing:read"]"#);
    let permit =
        |whom| format!(r#"permit (principal {whom}, action in Action::"billing/*", resource);"#);
    let permits = [permit(r#"in Group::"support""#), permit(r#"== Agent::"support-bot""#)];
    project.write("policies/billing.cedar", &permits.concat());
    project.run("check").assert_exit(0, &[]);

    let server = project.serve();
    let token = server.token("billing").await;
    let request = call(&token, "get_invoice", r#"{"id": "7"}"#, "");
    let mut client = AuthorizationServiceClient::new(server.channel.clone());
    let reply = client.authorize(server.authenticated("billing", request)).await.unwrap();
    assert_eq!(reply.into_inner().decision(), Decision::Allow);
}

#[test]
fn every_providers_block_is_valid() {
    let project = Project::new();
    let mut issuers = blocks(include_str!("../../docs/providers.md"), "toml");
    issuers.retain(|block| block.starts_with("[issuers."));
    assert!(issuers.len() >= 13);
    for block in issuers {
        project.write("perpro.toml", &block);
        project.run("check").assert_exit(0, &[]);
    }
}

/// The keys that the product offers in place of an unknown one in `table` of `file`.
fn offered_keys(file: &str, table: &str) -> BTreeSet<String> {
    let project = Project::new();
    project.write(file, &format!("{table}\n\"?\" = 1\n"));
    let report = project.run("check --json").json();
    let diagnostics = report["diagnostics"].as_array().unwrap();
    let unknown = diagnostics.iter().find(|found| found["message"] == "unknown key \"?\"").unwrap();
    let help = unknown["help"].as_str().unwrap();
    // Every second piece lies between quotes.
    help.split('"').skip(1).step_by(2).map(str::to_owned).collect()
}

/// The keys in the first column of the table under `heading` in the settings reference.
fn documented_keys(heading: &str) -> BTreeSet<String> {
    let reference = include_str!("../../docs/settings.md");
    let after_heading = reference.split(&format!("## {heading}\n")).nth(1).unwrap();
    let section = after_heading.split("\n## ").next().unwrap();
    let rows = section.lines().filter_map(|line| line.strip_prefix("| `"));
    rows.map(|row| row.split('`').next().unwrap().to_owned()).collect()
}

#[test]
fn the_reference_has_every_setting_and_no_other() {
    for (heading, file, table) in [
        ("perpro.toml", "perpro.toml", ""),
        ("[limits]", "perpro.toml", "[limits]"),
        ("[webhook]", "perpro.toml", "[webhook]"),
        ("[console]", "perpro.toml", "[console]"),
        ("[mcp]", "perpro.toml", "[mcp]"),
        ("[upstreams.NAME]", "perpro.toml", "[upstreams.x]"),
        ("[issuers.NAME]", "perpro.toml", "[issuers.x]"),
        ("[issuers.NAME.introspection]", "perpro.toml", "[issuers.x.introspection]"),
        ("[issuers.NAME.sign_in]", "perpro.toml", "[issuers.x.sign_in]"),
        ("[operators.NAME]", "perpro.toml", "[operators.x]"),
        ("[agents.NAME]", "policies/agents.toml", "[agents.x]"),
        ("[[agents.NAME.budgets]]", "policies/agents.toml", "[[agents.x.budgets]]"),
        ("backends/NAME.toml", "policies/backends/x.toml", ""),
        ("[tools.NAME]", "policies/backends/x.toml", "[tools.x]"),
        ("derived.toml", "policies/derived.toml", "[x]"),
        ("history.toml", "policies/history.toml", "[x]"),
        ("[[test]]", "policies/tests/x.toml", "[[test]]"),
        ("[[claim]]", "policies/tests/x.toml", "[[claim]]"),
    ] {
        assert_eq!(documented_keys(heading), offered_keys(file, table), "{heading}");
    }
}
