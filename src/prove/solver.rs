//! Asks `cvc5` whether a formula can be true.
//!
//! Each question gets a process of its own. So none depends on another, and one that takes too long
//! can be ended.

use std::{ffi::OsString, io, process::Stdio, time::Duration};

use cedar_policy::{RequestEnv, Schema};
use cedar_policy_core::ast::{Context, Expr, Var};
use cedar_policy_symcc::{
    CedarSymCompiler, CompiledPolicy, ResetMode, SymEnv,
    err::Error,
    solver::{self, Decision, DecisionWithModel, SolverError},
};
use serde_json::json;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    process::Command,
};

use super::{
    cedar::permit_when,
    doubt::Doubt,
    model::Model,
    terms::*,
    unknowns::{Name, Unknowns},
};
use crate::{
    model::text::{clip, quote, with_causes},
    policy::BuiltIn,
};

pub const SOLVER_VARIABLE: &str = "PERPRO_CVC5";
/// How long after its own limit a solver is ended.
const GRACE: Duration = Duration::from_secs(2);
const MAX_MESSAGE_CHARS: usize = 300;

/// The program, and the one request that carries each formula to it.
///
/// `cedar-policy-symcc` reads a model only for a question about a policy. So the formula is made
/// the context of a policy that just tests it, and the unknowns come back in that context.
pub struct Solver {
    program: OsString,
    timeout: Duration,
    schema: Schema,
    types: RequestEnv,
}

impl Solver {
    /// Finds the program, and checks that it answers. The error is for the user.
    pub async fn start(program: Option<OsString>, timeout: Duration) -> Result<Self, String> {
        let context = json!({ "type": "Record", "attributes": { "goal": { "type": "Boolean" } } });
        let applies_to =
            json!({ "principalTypes": ["User"], "resourceTypes": ["User"], "context": context });
        let schema = Schema::from_json_value(json!({ "": {
            "entityTypes": { "User": {} },
            "actions": { "solve": { "appliesTo": applies_to } },
        }}));
        let user = || BuiltIn::User.entity_type().clone().into();
        let solver = Self {
            program: program.unwrap_or_else(|| "cvc5".into()),
            timeout,
            schema: schema.map_err(|error| with_causes(&error))?,
            types: RequestEnv::new(user(), BuiltIn::Action.uid("solve").into(), user()),
        };
        solver.try_out().await.map_err(|why| {
            format!(
                "cannot use the solver {}: {why}. Install cvc5 1.0.3 or later (`apt install cvc5`, \
                 or a release from https://github.com/cvc5/cvc5), and put it on PATH or name it in \
                 {SOLVER_VARIABLE}",
                quote(&solver.program.to_string_lossy())
            )
        })?;
        Ok(solver)
    }

    /// A program that said `unsat` to everything would prove everything.
    async fn try_out(&self) -> Result<(), String> {
        let mut unknowns = Unknowns::default();
        let agent = unknowns.value(Name::Agent, &TermType::String);
        match self.solve(&unknowns, eq(agent, text("a"))).await {
            Ok(Some(model)) if model.text(&Name::Agent) == Some("a") => Ok(()),
            Ok(_) => Err("it gave a wrong answer to a simple question".into()),
            Err(Doubt::Solver(why)) => Err(why),
            Err(doubt) => Err(doubt.to_string()),
        }
    }

    /// Values for which the formula and the axioms are true. `None` if there can be none.
    pub async fn solve(&self, unknowns: &Unknowns, formula: Term) -> Result<Option<Model>, Doubt> {
        if formula == FALSE {
            return Ok(None);
        }
        let goal = Typed::plain(and(formula, all(unknowns.axioms.iter().cloned())));
        let wanted = Model::wanted(unknowns);
        let context = Typed::record([("goal", goal), ("wanted", wanted)]);
        let found = self.ask(context.term).await.map_err(|error| match error {
            Error::SolverUnknown => Doubt::TimedOut(self.timeout.as_secs()),
            Error::SolverError(SolverError::Solver(why)) => Doubt::Solver(why),
            Error::SolverError(SolverError::Io(error)) => Doubt::Solver(error.to_string()),
            Error::EncodeError(error) => Doubt::unsupported(error),
            other => Doubt::Solver(clip(&with_causes(&other), MAX_MESSAGE_CHARS)),
        })?;
        let Some(found) = found else { return Ok(None) };
        let wanted = match found.request.context().map(AsRef::as_ref) {
            Some(Context::Value(members)) => members.get("wanted"),
            _ => None,
        };
        let model = wanted.and_then(|wanted| Model::read(unknowns, wanted));
        model.map(Some).ok_or_else(|| Doubt::Solver("its model cannot be read".into()))
    }

    async fn ask(&self, context: Term) -> Result<Option<cedar_policy_symcc::Env>, Error> {
        let mut environment = SymEnv::new(&self.schema, &self.types)?;
        environment.request.context = context;
        let policy = permit_when(Expr::get_attr(Expr::var(Var::Context), "goal".into()));
        let policy = CompiledPolicy::compile_with_custom_symenv(
            &policy,
            &self.types,
            &self.schema,
            environment,
        )?;
        let run = Run { program: self.program.clone(), timeout: self.timeout, script: Vec::new() };
        let mut compiler = CedarSymCompiler::new(run)?.with_reset_mode(ResetMode::Comment);
        compiler.check_never_matches_with_counterexample_opt(&policy).await
    }
}

/// One run of the program, on the script that is written to it.
struct Run {
    program: OsString,
    timeout: Duration,
    script: Vec<u8>,
}

impl Run {
    async fn output(&self) -> io::Result<std::process::Output> {
        // Texts are escaped already, but comments hold arguments' names as they are. A carriage
        // return in one would end the comment, and the rest would be obeyed.
        let is_plain = |byte: &u8| *byte == b'\n' || (b' '..=b'~').contains(byte);
        let mut script: Vec<u8> = self.script.iter().copied().filter(is_plain).collect();
        script.extend(b"(check-sat)\n(get-model)\n");
        let mut child = Command::new(&self.program)
            .args(["--lang=smt2", "--strings-exp", "--produce-models"])
            .arg(format!("--tlimit-per={}", self.timeout.as_millis()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let input = child.stdin.take();
        // A solver that stops reading says why in its output.
        let write = async move {
            let _ = input?.write_all(&script).await;
            Some(())
        };
        let (_, output) = tokio::join!(write, child.wait_with_output());
        output
    }
}

impl solver::Solver for Run {
    fn smtlib_input(&mut self) -> &mut (dyn AsyncWrite + Unpin + Send) {
        &mut self.script
    }

    async fn enable_models(&mut self) -> Result<(), SolverError> {
        Ok(())
    }

    async fn check_sat(&mut self) -> Result<Decision, SolverError> {
        Ok(match self.check_sat_with_model().await? {
            DecisionWithModel::Sat { .. } => Decision::Sat,
            DecisionWithModel::Unsat => Decision::Unsat,
            DecisionWithModel::Unknown => Decision::Unknown,
        })
    }

    async fn check_sat_with_model(&mut self) -> Result<DecisionWithModel, SolverError> {
        let started = tokio::time::Instant::now();
        let Ok(output) = tokio::time::timeout(self.timeout + GRACE, self.output()).await else {
            return Ok(DecisionWithModel::Unknown);
        };
        let output = output?;
        let printed = String::from_utf8_lossy(&output.stdout);
        // An error in any command comes before the answer, and so is taken for it.
        let (answer, rest) = printed.split_once('\n').unwrap_or((&printed, ""));
        match answer.trim() {
            "sat" => Ok(DecisionWithModel::Sat { model: rest.to_owned() }),
            "unsat" => Ok(DecisionWithModel::Unsat),
            "unknown" if started.elapsed() >= self.timeout => Ok(DecisionWithModel::Unknown),
            "unknown" => Err(SolverError::Solver("it gave up".into())),
            _ => {
                let errors = String::from_utf8_lossy(&output.stderr);
                let said = clip(format!("{printed} {errors}").trim(), MAX_MESSAGE_CHARS);
                Err(SolverError::Solver(format!("it ended with {}: {said}", output.status)))
            }
        }
    }
}
