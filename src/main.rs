//! The command line.

mod heap;
mod install;
mod render;
mod run;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// GitOps for Kubernetes clusters that many teams share.
#[derive(Parser)]
#[command(name = "bulkhead", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Keep a cluster equal to its Applications' sources.
    Run(run::Arguments),
    /// Print what an Application would apply. Needs no cluster.
    Render(render::Arguments),
    /// The manifests that a cluster needs.
    #[command(subcommand)]
    Install(install::Command),
}

fn main() -> ExitCode {
    bulkhead_source::run_if_child();
    let outcome = match Cli::parse().command {
        Command::Run(arguments) => run::run(arguments),
        Command::Render(arguments) => render::run(arguments),
        Command::Install(command) => install::run(&command),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
