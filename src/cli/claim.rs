//! Reading a `[[claim]]`.

use std::{collections::BTreeSet, ops::Range};

use serde::Deserialize;

use crate::{
    bundle::{Bundle, Condition},
    files::{Diagnostic, Diagnostics, TomlFile},
    model::text::quote,
    prove::Claim,
};

/// One `[[claim]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClaimTable {
    name: String,
    tools: Option<BTreeSet<String>>,
    never: String,
}

/// A claim, and where it was written.
pub struct WrittenClaim {
    pub claim: Claim,
    /// The warning to give if no call could meet its condition. It has the file and the line.
    pub if_vacuous: Diagnostic,
}

impl ClaimTable {
    /// `index` is its place among the file's claims. `None` if it has an error.
    pub fn compile(
        self,
        bundle: &Bundle,
        file: &TomlFile<'_>,
        index: &str,
        diagnostics: &mut Diagnostics,
    ) -> Option<WrittenClaim> {
        let Self { name, tools, never } = self;
        let errors_before = diagnostics.error_count();
        if name.trim().is_empty() {
            let error = file.error(&["claim", index, "name"], "the claim has no name");
            diagnostics.push(error.help("say in a few words what must hold"));
        }
        if tools.as_ref().is_some_and(BTreeSet::is_empty) {
            let error = file.error(&["claim", index, "tools"], "the claim is about no tool");
            diagnostics.push(error.help("leave `tools` out for all of them"));
        }
        let all = || bundle.backends().keys().map(|backend| format!("{backend}/*")).collect();
        let tools = tools.unwrap_or_else(all);
        for pattern in &tools {
            if let Some(help) = bundle.why_no_tool(pattern) {
                let message = format!("there is no tool {}", quote(pattern));
                diagnostics
                    .push(file.error(&["claim", index, "tools", pattern], message).help(help));
            }
        }
        if diagnostics.error_count() > errors_before {
            return None;
        }

        let written = file.span(&["claim", index, "never"]);
        let message = format!(
            "no call could meet the claim {}, even with no policy in its way",
            quote(&name)
        );
        let help = "so it proves nothing: check its condition against the tools' schemas and the agents' reach";
        let if_vacuous = file.source.error(written.clone(), message).help(help).into_warning();
        let mut findings = Vec::new();
        let condition = Condition::compile(bundle, &tools, &never, &mut findings);
        for finding in findings {
            let span = within(&file.source.text, &written, &never, finding.span);
            let found =
                Diagnostic { help: finding.help, ..file.source.error(span, finding.message) };
            diagnostics.push(match found {
                _ if finding.is_error => found,
                _ if found.message.ends_with("can never match") => if_vacuous.clone(),
                _ => found.into_warning(),
            });
        }
        Some(WrittenClaim { claim: Claim { name, tools, never: condition? }, if_vacuous })
    }
}

/// Where in the file a span of a string's `value` is. If the string has escapes, that is all of it.
fn within(file: &str, written: &Range<usize>, value: &str, span: Range<usize>) -> Range<usize> {
    match file.get(written.clone()).and_then(|text| text.find(value)) {
        Some(start) => written.start + start + span.start..written.start + start + span.end,
        None => written.clone(),
    }
}
