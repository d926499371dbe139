//! Chooses the check for a kind, and runs it.

use std::collections::BTreeMap;

use bulkhead_api::names::finalizer;
use bulkhead_api::{GroupKind, Health, Settings};
use serde_json::Value;

use crate::builtin;
use crate::object::{Lenient, progressing};

/// The setting that names a folder of scripts, laid out like Argo CD's `resource_customizations`.
pub const SCRIPTS_DIR: &str = "bulkhead.health.scriptsDir";

/// Judges live objects. Two assessors are equal when they were given the same checks.
#[derive(Debug, Default, PartialEq)]
pub struct Assessor {
    problems: Vec<String>,
}

impl Assessor {
    /// `folder_scripts` maps a path in the folder that [`SCRIPTS_DIR`] names to the file's text.
    pub fn new(_settings: &Settings, _folder_scripts: &BTreeMap<String, String>) -> Self {
        Self::default()
    }

    /// The settings that could not be read, and why.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// Whether [`assess`](Self::assess) runs a script for `kind`, and so may block for a while.
    pub fn runs_script(&self, _kind: &GroupKind) -> bool {
        false
    }

    /// The health of `object`, or `None` if it has none.
    pub fn assess(&self, kind: &GroupKind, object: &Value) -> Option<Health> {
        if is_going_away(&object["metadata"]) {
            return Some(progressing("It is being deleted"));
        }
        builtin::assess(kind, object)
    }
}

/// A deleted hook keeps its own health until the sync has recorded how it ended.
fn is_going_away(metadata: &Value) -> bool {
    metadata["deletionTimestamp"].is_string()
        && !metadata["finalizers"].items().iter().any(|name| name == finalizer::HOOK)
}
