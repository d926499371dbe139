//! Builds parts of this workspace.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

fn cargo(subcommand: &str) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    let workspace = concat!(env!("CARGO_MANIFEST_DIR"), "/../Cargo.toml");
    cargo.args([subcommand, "--manifest-path", workspace]);
    // `cargo run` set these for us, and a build script that saw them change would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// Builds `bulkhead` with the profile of this program, and returns its path.
pub fn build_bulkhead() -> Result<PathBuf> {
    let mut build = cargo("build");
    build.args(["--bin", "bulkhead", "--message-format=json-render-diagnostics"]);
    build.args((!cfg!(debug_assertions)).then_some("--release"));
    let output = build.stderr(Stdio::inherit()).output().context("cannot start cargo")?;
    ensure!(output.status.success(), "bulkhead did not build");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let mut built = messages.flatten().filter_map(|m| Some(m["executable"].as_str()?.into()));
    built.next().context("cargo named no executable")
}

/// Replaces this process with a release build of itself. Returns only if it cannot.
pub fn restart_optimised() -> anyhow::Error {
    let mut run = cargo("run");
    run.args(["--release", "--package", "xtask", "--example", "xtask", "--"]);
    anyhow::Error::new(run.args(std::env::args_os().skip(1)).exec()).context("cannot start cargo")
}
