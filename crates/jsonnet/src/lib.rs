//! Evaluates Jsonnet in a process of its own, where it can be confined and stopped.
//!
//! The parent writes a [`Job`] and runs its own program again with [`COMMAND`] and the job's path.
//! The child prints a YAML stream in which a comment names the file behind each document.

mod evaluate;

use std::collections::BTreeMap;
use std::process::exit;

use serde::{Deserialize, Serialize};

/// The first argument of a child.
pub const COMMAND: &str = "--evaluate-jsonnet";

/// What to evaluate. Paths are relative to the child's working directory.
#[derive(Default, Deserialize, Serialize)]
pub struct Job {
    /// The files that yield a manifest or a list of them.
    pub files: Vec<String>,
    /// For each file, where each of its imports leads. Code in a variable has the empty path.
    pub imports: BTreeMap<String, BTreeMap<String, String>>,
    /// The values for `std.extVar`.
    pub external: Vec<Variable>,
    /// The top-level arguments.
    pub arguments: Vec<Variable>,
}

/// A value that is handed to Jsonnet.
#[derive(Deserialize, Serialize)]
pub struct Variable {
    /// Its name.
    pub name: String,
    /// A string, or code.
    pub value: String,
    /// Whether the value is code.
    pub is_code: bool,
}

/// If this process was started to evaluate Jsonnet, does that and exits. Call it first in `main`.
pub fn run_if_child() {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == COMMAND) {
        let path = arguments.next().unwrap_or_default();
        if let Err(error) = evaluate::job_at(path.as_ref()) {
            eprintln!("Error: {error}");
            exit(1);
        }
        exit(0);
    }
}
