//! What `perpro prove` prints.

use serde::Serialize;
use serde_json::json;

use super::{
    claim::WrittenClaim,
    output::{Output, Tone, count},
};
use crate::{
    files::Diagnostics,
    model::text::visible,
    prove::{ActionResult, ClaimResult, Comparison, Doubt, Effect},
};

/// The results of one run.
pub struct Report<'a> {
    pub claims: Vec<(&'a WrittenClaim, ClaimResult)>,
    pub comparison: Option<Comparison>,
    pub warnings: Diagnostics,
    /// How long it took once the bundles were loaded.
    pub seconds: f64,
}

/// One result, as `--json` has it.
#[derive(Default, Serialize)]
struct Row<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    action: Option<&'a str>,
    result: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    test: Option<&'a str>,
    /// What people are told it is about.
    #[serde(skip)]
    heading: String,
}

impl<'a> Row<'a> {
    fn of_claim((written, result): &'a (&WrittenClaim, ClaimResult)) -> Self {
        let name = written.claim.name.as_str();
        let file = written.if_vacuous.file.as_str();
        let line = written.if_vacuous.line;
        let row = Self {
            name: Some(name),
            file: Some(file),
            line: Some(line),
            heading: format!("{name} ({file}:{line})"),
            ..Self::default()
        };
        match result {
            ClaimResult::Proved { .. } => {
                Self { result: "proved", heading: name.to_owned(), ..row }
            }
            ClaimResult::Disproved { tool, test } => {
                Self { result: "counterexample", action: Some(tool), test: Some(test), ..row }
            }
            ClaimResult::NotProved { tool, doubt } => Self {
                result: result_of(doubt),
                action: Some(tool),
                reason: Some(format!("for {tool}, {doubt}")),
                ..row
            },
        }
    }

    /// One for each finding, or else one for the action.
    fn of_action(ActionResult { action, effect, findings }: &'a ActionResult) -> Vec<Self> {
        let row = || Self { action: Some(action), heading: action.clone(), ..Self::default() };
        if findings.is_empty() {
            let reason = (*effect == Effect::Wider).then(|| "by its settings".to_owned());
            return vec![Self { result: effect.name(), reason, ..row() }];
        }
        let rows = findings.iter().map(|finding| match &finding.test {
            Ok(test) => Self {
                result: finding.widening.name(),
                heading: format!("{action}: {}", finding.widening.describe()),
                test: Some(test),
                ..row()
            },
            Err(doubt) => Self {
                result: result_of(doubt),
                reason: Some(format!(
                    "\"{}\" is not ruled out: {doubt}",
                    finding.widening.describe()
                )),
                ..row()
            },
        });
        rows.collect()
    }

    fn print(&self, out: &Output) {
        let (tone, word) = match self.result {
            "proved" | "narrower" => (Tone::Good, self.result),
            "same" => (Tone::Faint, self.result),
            "counterexample" => (Tone::Bad, "FALSE"),
            "not-proved" => (Tone::Bad, "NOT PROVED"),
            "timed-out" => (Tone::Bad, "TIMED OUT"),
            _ => (Tone::Bad, "WIDER"),
        };
        out.line(format!("{}  {}", out.paint(tone, &format!("{word:10}")), visible(&self.heading)));
        if let Some(reason) = &self.reason {
            out.line(format!("{:10}  {}", "", visible(reason)));
        }
        if let Some(test) = self.test {
            out.line(format!("\n{test}"));
        }
    }
}

fn result_of(doubt: &Doubt) -> &'static str {
    if matches!(doubt, Doubt::TimedOut(_)) { "timed-out" } else { "not-proved" }
}

impl Report<'_> {
    pub fn is_ok(&self) -> bool {
        self.proved() == self.claims.len()
            && !self.comparison.as_ref().is_some_and(Comparison::widens)
    }

    fn proved(&self) -> usize {
        self.claims
            .iter()
            .filter(|(_, result)| matches!(result, ClaimResult::Proved { .. }))
            .count()
    }

    pub fn print(&self, out: &Output) {
        let claims: Vec<Row<'_>> = self.claims.iter().map(Row::of_claim).collect();
        let actions = self.comparison.iter().flat_map(|it| &it.actions);
        let actions: Vec<Row<'_>> = actions.flat_map(Row::of_action).collect();
        let settings = self.comparison.iter().flat_map(|it| &it.settings);
        if out.json {
            let settings = settings.map(|change| {
                json!({ "of": change.topic.to_string(), "change": change.what, "result": change.effect.name() })
            });
            return out.value(&json!({
                "ok": self.is_ok(),
                "seconds": self.seconds,
                "diagnostics": self.warnings.0,
                "claims": claims,
                "actions": actions,
                "settings": settings.collect::<Vec<_>>(),
            }));
        }
        for warning in &self.warnings.0 {
            out.diagnostic(warning);
        }
        let settings = settings.map(|change| Row {
            result: change.effect.name(),
            heading: format!("{}: {}", change.topic, change.what),
            ..Row::default()
        });
        let changed = actions.into_iter().filter(|row| row.result != Effect::Same.name());
        let mut is_spaced = true;
        for row in claims.into_iter().chain(settings).chain(changed) {
            row.print(out);
            is_spaced = row.test.is_some();
        }
        if !is_spaced {
            out.line("");
        }
        self.print_summary(out);
    }

    fn print_summary(&self, out: &Output) {
        if !self.claims.is_empty() {
            out.line(format!("{} of {} proved.", self.proved(), count(self.claims.len(), "claim")));
        }
        let Some(comparison) = &self.comparison else { return };
        let with = |effect| comparison.actions.iter().filter(|it| it.effect == effect).count();
        out.line(format!(
            "{}: {} the same, {} narrower, {} wider or not proved.",
            count(comparison.actions.len(), "action"),
            with(Effect::Same),
            with(Effect::Narrower),
            with(Effect::Wider),
        ));
        out.line(match comparison.widens() {
            true => "The bundle may grant something new.",
            false => "The bundle grants nothing new.",
        });
    }
}
