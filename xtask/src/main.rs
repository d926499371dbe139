//! The demo, the benchmark and other development tasks.

mod bench;
mod cargo;
mod demo;
mod platform;
mod tenant;

use std::process::ExitCode;

use anyhow::{Context, Result};
use bulkhead_sandbox::Program;
use clap::Parser;
use clap::builder::PossibleValuesParser;

/// Development tasks. They run on a real control plane on this machine.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Show two tenants sharing a cluster, then stay up until Ctrl-C
    Demo(demo::Options),
    /// Measure a controller beside a bare client
    Bench(bench::Options),
    /// Fetch a pinned program and print its path
    Program {
        #[arg(value_parser = PossibleValuesParser::new(Program::ALL.map(Program::name)))]
        name: String,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Err(error) = run(Task::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

async fn run(task: Task) -> Result<()> {
    match task {
        Task::Demo(options) => demo::run(options).await,
        Task::Bench(options) => bench::run(options).await,
        Task::Program { name } => {
            let program = Program::ALL.into_iter().find(|program| program.name() == name);
            println!("{}", program.context("no such program")?.path()?.display());
            Ok(())
        }
    }
}
