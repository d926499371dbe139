//! Why a rule cannot be used. No error holds any part of an object, which may be a Secret.

use bulkhead_glob::GlobError;

use crate::jq::{MAX_BYTES, MAX_DEPTH, MAX_STEPS};
use crate::rules::{MAX_APP_PATH_BYTES, MAX_APP_RULES};

/// How much of a rule an error quotes.
const QUOTED_CHARS: usize = 80;

/// A rule that cannot be read or run.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    /// The setting or field that holds the rule, and the start of the faulty text.
    pub place: String,
    /// What is wrong there.
    pub cause: Cause,
}

impl Error {
    pub(crate) fn new(origin: &str, text: &str, cause: Cause) -> Self {
        let start: String = text.chars().take(QUOTED_CHARS).collect();
        Self { place: format!("{origin}: `{start}`"), cause }
    }
}

/// What is wrong with a rule.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Cause {
    /// A setting is not the YAML that it should be.
    #[error(transparent)]
    Yaml(#[from] bulkhead_yaml::Error),
    /// A pattern is malformed.
    #[error(transparent)]
    Glob(#[from] GlobError),
    /// A JSON pointer is malformed.
    #[error("a JSON pointer starts with a slash, as in /spec/replicas")]
    NotAPointer,
    /// A jq expression is malformed.
    #[error("this is not valid jq: expected {0}")]
    Syntax(String),
    /// A jq expression uses a part of the language that path expressions may not.
    #[error("{0} cannot be used in a jq path; docs/diffing.md lists what can")]
    Unsupported(String),
    /// A jq expression computes a value.
    #[error("this computes a value instead of naming fields; put conditions inside select(...)")]
    NotAPath,
    /// The argument of `test` is unusable.
    #[error("a regular expression in it is malformed or too large")]
    Regex,
    /// A path is too long or too deep.
    #[error(
        "a path may nest {MAX_DEPTH} deep, and one in jq may have {MAX_BYTES} bytes; split it up"
    )]
    TooLarge,
    /// An app has too many rules.
    #[error(
        "an app may have {MAX_APP_RULES} entries and {MAX_APP_PATH_BYTES} bytes of pointers and jq paths"
    )]
    TooMany,
    /// The jq expressions do too much work on one object.
    #[error("the jq paths need more than {MAX_STEPS} steps for one object; make them narrower")]
    TooCostly,
    /// The machine is out of threads or memory.
    #[error("the jq parser could not be run")]
    NoParser,
}
