//! Measures `Authorize` beside its peers, in alternating rounds. `benches/run` installs the peers
//! and runs this.

mod ceiling;
mod cerbos;
mod distance;
mod flood;
mod job;
mod load;
mod opa;
mod pgbench;
mod process;
mod product;
mod proofs;
mod report;
mod rows;
mod rule;
mod wire;

use std::{
    error::Error,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use clap::{Parser, ValueEnum};

use job::Job;
use product::{SetUp, Template};
use report::{LoadTimes, Results};
use rows::{Issuer, Row, Runner, Sample};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Exits with 1 if a server gives a wrong answer or a target is missed.
#[derive(Parser)]
struct Options {
    /// The rows to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Row>,
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The length of a round at saturation
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    /// The records in the full ledger
    #[arg(long, default_value_t = 1_000_000)]
    records: usize,
    /// Another build of perpro, to measure on the same rows in the same rounds. May be repeated
    #[arg(long, value_name = "BINARY")]
    beside: Vec<PathBuf>,
    /// Instead of the rows: flood as one user, and measure another
    #[arg(long, conflicts_with_all = ["only", "beside", "chart"])]
    flood: bool,
    /// Instead of the rows: time `perpro prove`, which needs cvc5
    #[arg(long, conflicts_with_all = ["only", "beside", "chart", "flood"])]
    proofs: bool,
    /// Write a chart to this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// OPA's binary
    #[arg(long, env = "OPA")]
    opa: Option<PathBuf>,
    /// Cerbos's binary
    #[arg(long, env = "CERBOS")]
    cerbos: Option<PathBuf>,
    /// The URL of an empty database that may be written to
    #[arg(long, env = "PERPRO_TEST_POSTGRES", hide_env_values = true)]
    postgres: Option<String>,
    #[arg(long, hide = true)]
    serve_ceiling: Option<SocketAddr>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    match tokio::task::LocalSet::new().run_until(run(options)).await {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => eprintln!("a target was missed"),
        Err(error) => eprintln!("error: {error}"),
    }
    ExitCode::FAILURE
}

/// Returns whether every target that was measured is met.
async fn run(options: Options) -> Result<bool> {
    if let Some(address) = options.serve_ceiling {
        ceiling::serve(address).await?;
        return Ok(true);
    }
    if options.proofs {
        return proofs::run(&options);
    }
    process::pin_load()?;
    if options.flood {
        return flood::run(&options).await;
    }
    let results = measure(&options).await?;
    let (ratios, are_met) = results.ratios()?;
    println!("{}\n{ratios}", results.figures()?);
    if !options.beside.is_empty() {
        println!("{}", results.other_builds()?);
    }
    if let Some(path) = &options.chart {
        std::fs::write(path, results.chart()?)?;
    }
    Ok(are_met)
}

/// One row, served by a build of perpro that `--beside` named.
struct OtherBuild<'a> {
    row: Row,
    binary: &'a Path,
    runner: Runner,
}

async fn measure(options: &Options) -> Result<Results> {
    let name_row = |row: Row| move |error| format!("{}: {error}", row.title());
    let template = &Template::new()?;
    let issuer = Issuer::start(template).await?;
    let mut runners = Vec::new();
    let mut other_builds = Vec::new();
    for &row in Row::value_variants() {
        if !options.only.is_empty() && !options.only.contains(&row) {
            continue;
        }
        eprintln!("setting up: {}", row.title());
        match Runner::start(row, options, template, &issuer).await.map_err(name_row(row))? {
            Some(runner) => runners.push((row, runner)),
            None => {
                eprintln!("  left out, since its program was not given; benches/run installs it")
            }
        }
        if !row.is_perpro() {
            continue;
        }
        for binary in &options.beside {
            let template = template.served_by(binary)?;
            let started = Runner::start(row, options, &template, &issuer).await;
            if let Some(runner) = started.map_err(name_row(row))? {
                other_builds.push(OtherBuild { row, binary, runner });
            }
        }
    }
    let measures_load_time = runners.iter().any(|(row, _)| *row == Row::Huge);
    let set_ups = if measures_load_time {
        Some([SetUp::new(template, Job::LARGE)?, SetUp::new(template, Job::HUGE)?])
    } else {
        None
    };

    let sample_of = async |row: Row, runner: &Runner| -> Result<Sample> {
        process::flush_disks()?;
        let length = Duration::from_secs(options.seconds);
        let sample = runner.round(length).await.map_err(name_row(row))?;
        Ok(sample)
    };
    let mut results = Results::default();
    for round in 1..=options.rounds {
        for (row, runner) in &runners {
            let sample = sample_of(*row, runner).await?;
            eprintln!("round {round}: {:6.0} a second: {}", sample.rate, row.title());
            results.samples.entry(*row).or_default().push(sample);
            for build in other_builds.iter().filter(|build| build.row == *row) {
                let sample = sample_of(*row, &build.runner).await?;
                let binary = build.binary.display();
                eprintln!("round {round}: {:6.0} a second: the same, by {binary}", sample.rate);
                let key = (*row, build.binary.to_path_buf());
                results.beside.entry(key).or_default().push(sample);
            }
        }
        if let Some([large, huge]) = &set_ups {
            let large = large.load_time().await?;
            let huge = huge.load_time().await?;
            results.load_times.push(LoadTimes { large, huge });
        }
    }
    for (row, runner) in runners.iter().filter(|(row, _)| *row != Row::Ceiling) {
        runner.check_answers().await.map_err(name_row(*row))?;
    }
    Ok(results)
}
