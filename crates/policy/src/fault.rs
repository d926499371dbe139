//! What can be wrong with a project.

use std::fmt;
use std::sync::LazyLock;

use regex::Regex;

/// How much a fault matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The project is valid, but a part of it does not do what it seems to.
    Warning,
    /// The project is invalid. What it allows is still clear, so its apps carry on.
    Invalid,
    /// What the project denies is unclear, so it admits no app and its identity holds nothing.
    Blocking,
}

/// One thing that is wrong with a project.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// How much it matters.
    pub severity: Severity,
    /// A stable name, such as `duplicate-role`.
    pub code: &'static str,
    /// Names the field and what to change.
    pub message: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Collects faults while a project is read.
#[derive(Debug, Default)]
pub(crate) struct Faults(pub Vec<Fault>);

impl Faults {
    /// Messages quote patterns, and a repository's can hold credentials.
    pub fn add(&mut self, severity: Severity, code: &'static str, message: String) {
        static CREDENTIALS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"://[^/"]*@"#).expect("the expression is valid"));
        let message = CREDENTIALS.replace_all(&message, "://").into_owned();
        self.0.push(Fault { severity, code, message });
    }

    pub fn invalid(&mut self, code: &'static str, message: String) {
        self.add(Severity::Invalid, code, message);
    }

    /// Passes on a pattern that could be read. Leaving out a grant is safe; leaving out a denial
    /// is not.
    pub fn readable<T, E: fmt::Display>(
        &mut self,
        field: &str,
        text: &str,
        denies: bool,
        pattern: Result<T, E>,
    ) -> Option<T> {
        let (severity, code, effect) = if denies {
            (Severity::Blocking, "unreadable-denial", "what it keeps out is unknown")
        } else {
            (Severity::Warning, "unreadable-grant", "it matches nothing")
        };
        let report = |error| {
            let message = format!("{field}: {text:?} cannot be read, so {effect}: {error}");
            self.add(severity, code, message);
        };
        pattern.map_err(report).ok()
    }

    /// Refuses `!*`, which reads as a denial but would deny what every other entry allows.
    pub fn refuse_deny_all(&mut self, field: &str, code: &'static str, text: &str) {
        if text == "!*" {
            let message = format!("{field}: \"!*\" denies everything; remove it");
            self.add(Severity::Blocking, code, message);
        }
    }
}

/// Splits a pattern into whether it starts with `!`, and the rest.
pub(crate) fn split_denial(text: &str) -> (bool, &str) {
    text.trim_start().strip_prefix('!').map_or((false, text), |rest| (true, rest.trim()))
}
