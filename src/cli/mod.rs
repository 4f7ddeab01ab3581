//! The command line: one file for each command, and the parts that commands share.

mod add;
mod add_files;
mod approvals;
mod attempts;
mod backtest;
mod backup;
mod check;
mod claim;
mod delegations;
mod demo;
mod dev_token;
mod edits;
mod explain;
mod explanation;
mod flags;
mod import;
mod import_update;
mod init;
mod junit;
mod keys;
mod ledger;
mod log;
mod logged_call;
mod login;
mod openapi;
mod output;
mod pause;
mod profile;
mod progress;
mod project;
mod proof_report;
mod prove;
#[cfg(test)]
mod prove_tests;
mod remote;
mod revoke;
mod schema;
mod secret;
mod serve;
mod status;
mod test;
mod test_case;
mod test_file;
mod test_result;
mod tool_list;
mod tool_tables;

use std::{io, path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};

use crate::{
    app::StartError,
    config::{Config, process_environment},
    files::{Diagnostic, Diagnostics},
    model::text::{visible, with_causes},
    policy::STACK_BYTES,
};
use output::Output;

/// The service that a tool backend asks before it runs an AI agent's tool call.
#[derive(Parser)]
#[command(
    name = "perpro",
    version,
    after_help = "Exit status: 0 on success, 1 on errors, 2 on a usage error."
)]
struct Cli {
    /// The server's settings [default: perpro.toml]
    #[arg(long, global = true, env = "PERPRO_CONFIG", value_name = "FILE", display_order = 100)]
    config: Option<PathBuf>,
    /// Print JSON, for programs
    #[arg(long, global = true, display_order = 101)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Play the main scenes against a real server in a temporary folder
    Demo,
    /// Write a working set-up: settings, bundle, secrets and a development issuer
    Init(init::Args),
    /// Sign a user's token with the development issuer's key
    DevToken(dev_token::Args),
    /// Make a link that signs a person in to the pages, with no identity provider
    Login(login::Args),
    /// Put an MCP server behind the gateway
    Add(add::Args),
    /// Run the service
    Serve,
    /// Validate a bundle, and show what each agent can reach
    Check(check::Args),
    /// Run a bundle's tests/*.toml
    Test(test::Args),
    /// Prove a bundle's claims, and that it grants nothing that another does not
    Prove(prove::Args),
    /// Show how a bundle judges one call, and why
    Explain(explain::Args),
    /// Print the Cedar schema that is generated from a bundle
    Schema(schema::Args),
    /// Print a backend file made from an MCP tools/list result or OpenAPI 3, or update one
    Import(import::Args),
    /// Run logged calls against a candidate bundle, and report what would change
    Backtest(backtest::Args),
    /// Read, export or verify the decision log
    Log(log::Args),
    /// List, show, approve and reject approvals, as an approver
    Approvals(approvals::Args),
    /// List attempts whose outcome is unknown, and settle them
    Attempts(attempts::Args),
    /// List delegations
    Delegations(delegations::Args),
    /// End the tokens of a delegation, user or agent, or one token
    Revoke(revoke::Args),
    /// Refuse new calls of a tool, backend, agent or user, or all, and list such pauses
    Pause(pause::PauseArgs),
    /// End a pause
    Resume(pause::ResumeArgs),
    /// List, rotate and retire signing keys
    Keys(keys::Args),
    /// Show the bundle that a server uses, and why a reload failed
    Status(status::Args),
    /// Write a snapshot of the SQLite ledger to a new file, even while a server runs
    Backup(backup::Args),
    /// Copy a ledger to another place or engine
    Ledger(ledger::Args),
    /// Make a secret, and the hash that goes in a secret_sha256
    Secret(secret::Args),
}

/// What every command is given.
struct Context {
    config: Option<PathBuf>,
    out: Output,
}

impl Context {
    fn config_path(&self) -> PathBuf {
        self.config.clone().unwrap_or_else(|| "perpro.toml".into())
    }

    fn config(&self) -> Result<Config> {
        Ok(Config::load(&self.config_path(), &process_environment)?)
    }

    /// Loads the settings if there are any. A file that `--config` names must exist.
    fn config_if_any(&self) -> Result<Option<Config>> {
        if self.config.is_none() && !self.config_path().exists() {
            return Ok(None);
        }
        self.config().map(Some)
    }
}

type Result<T = ()> = std::result::Result<T, Failure>;

/// Why a command fails. It exits with 1, or with 2 if it was misused.
#[derive(Debug)]
enum Failure {
    Message(String),
    /// The server did not answer, or said to try again.
    Unreachable(String),
    Usage(String),
    Files(Diagnostics),
    /// The command's own output has said what is wrong.
    Reported,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self::Message(message)
    }
}

impl From<&str> for Failure {
    fn from(message: &str) -> Self {
        Self::Message(message.to_owned())
    }
}

impl From<Diagnostics> for Failure {
    fn from(diagnostics: Diagnostics) -> Self {
        Self::Files(diagnostics)
    }
}

impl From<Box<Diagnostic>> for Failure {
    fn from(diagnostic: Box<Diagnostic>) -> Self {
        Self::Files(diagnostic.into())
    }
}

impl From<StartError> for Failure {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Files(diagnostics) => Self::Files(diagnostics),
            StartError::Other(message) => Self::Message(message),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Message(error.to_string())
    }
}

impl From<tonic::Status> for Failure {
    fn from(status: tonic::Status) -> Self {
        use tonic::Code::{Cancelled, DeadlineExceeded, Unavailable};
        match (std::error::Error::source(&status), status.code()) {
            (Some(cause), _) => {
                Self::Unreachable(format!("the connection failed: {}", with_causes(cause)))
            }
            (None, Unavailable | Cancelled | DeadlineExceeded) => {
                Self::Unreachable(status.message().into())
            }
            (None, _) => Self::Message(status.message().into()),
        }
    }
}

/// Runs the command line on a new thread. The system chooses the main thread's stack size, and
/// `check` must manage the same policies as the server.
pub fn run() -> ExitCode {
    let cli = Cli::parse();
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(|| execute(cli));
    let Ok(thread) = thread else { return ExitCode::FAILURE };
    thread.join().unwrap_or(ExitCode::FAILURE)
}

fn execute(Cli { config, json, command }: Cli) -> ExitCode {
    let context = Context { config, out: Output::new(json) };
    match run_to_completion(command, &context) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Message(message) | Failure::Unreachable(message)) => {
            context.out.error(&visible(&message))
        }
        Err(Failure::Usage(message)) => {
            context.out.error(&visible(&message));
            return ExitCode::from(2);
        }
        Err(Failure::Files(diagnostics)) => context.out.file_errors(&diagnostics),
        Err(Failure::Reported) => {}
    }
    ExitCode::FAILURE
}

fn run_to_completion(command: Command, context: &Context) -> Result {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(STACK_BYTES)
        .build()?;
    runtime.block_on(dispatch(command, context))?;
    context.out.finish()
}

async fn dispatch(command: Command, context: &Context) -> Result {
    match command {
        Command::Demo => demo::run(context).await,
        Command::Init(args) => init::run(&args, context),
        Command::DevToken(args) => dev_token::run(args, context),
        Command::Login(args) => login::run(args, context),
        Command::Add(args) => add::run(args, context).await,
        Command::Serve => serve::run(context).await,
        Command::Check(args) => check::run(&args, context),
        Command::Test(args) => test::run(&args, context),
        Command::Prove(args) => prove::run(&args, context).await,
        Command::Explain(args) => explain::run(args, context).await,
        Command::Schema(args) => schema::run(&args, context),
        Command::Import(args) => import::run(&args, context).await,
        Command::Backtest(args) => backtest::run(args, context).await,
        Command::Log(args) => log::run(args, context).await,
        Command::Approvals(args) => approvals::run(args, context).await,
        Command::Attempts(args) => attempts::run(args, context).await,
        Command::Delegations(args) => delegations::run(args, context).await,
        Command::Revoke(args) => revoke::run(args, context).await,
        Command::Pause(args) => pause::pause(args, context).await,
        Command::Resume(args) => pause::resume(args, context).await,
        Command::Keys(args) => keys::run(args, context).await,
        Command::Status(args) => status::run(args, context).await,
        Command::Backup(args) => backup::run(&args, context),
        Command::Ledger(args) => ledger::run(args, context).await,
        Command::Secret(args) => secret::run(&args, context),
    }
}
