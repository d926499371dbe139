//! Chooses the check for a kind, and runs it.

use std::collections::BTreeMap;

use bulkhead_api::names::finalizer;
use bulkhead_api::{GroupKind, Health, HealthState, Settings};
use serde_json::Value;

use crate::object::{Lenient, progressing};
use crate::scripts::{Script, Scripts};
use crate::{builtin, convention, lua, rules};

/// Messages come from objects and scripts, and go into an app's status.
const MAX_MESSAGE_BYTES: usize = 2048;

/// Judges live objects. Two assessors are equal when they were given the same checks.
#[derive(Debug, Default, PartialEq)]
pub struct Assessor {
    in_settings: Scripts,
    in_folder: Scripts,
    problems: Vec<String>,
}

impl Assessor {
    /// `folder_scripts` is what [`read_scripts`](crate::read_scripts) gives.
    pub fn new(settings: &Settings, folder_scripts: &BTreeMap<String, String>) -> Self {
        let mut problems = Vec::new();
        Self {
            in_settings: Scripts::in_settings(settings, &mut problems),
            in_folder: Scripts::in_folder(folder_scripts, &mut problems),
            problems,
        }
    }

    /// The settings that could not be read, and why.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// Whether [`assess`](Self::assess) runs a script for `kind`, and so may block for a while.
    pub fn runs_script(&self, kind: &GroupKind) -> bool {
        self.script(kind).is_some()
    }

    /// The health of `object`, or `None` if it has none.
    pub fn assess(&self, kind: &GroupKind, object: &Value) -> Option<Health> {
        if is_going_away(&object["metadata"]) {
            return Some(progressing("It is being deleted"));
        }
        let mut health = match self.script(kind) {
            Some(script) => run(script, object),
            None => builtin::assess(kind, object)
                .or_else(|| rules::assess(kind, object))
                .or_else(|| convention::assess(kind, object)),
        }?;
        // What a script says of a Secret, its errors included, may quote the Secret.
        let most = if kind.is_secret() { 0 } else { MAX_MESSAGE_BYTES };
        health.message = health.message[..health.message.floor_char_boundary(most)].to_owned();
        Some(health)
    }

    fn script(&self, kind: &GroupKind) -> Option<&Script> {
        self.in_settings.find(kind).or_else(|| self.in_folder.find(kind))
    }
}

fn run(script: &Script, object: &Value) -> Option<Health> {
    lua::run(&script.text, object).unwrap_or_else(|error| {
        let message = format!("The health script in {} failed: {error}", script.origin);
        Some(Health::new(HealthState::Unknown, message))
    })
}

/// A deleted hook keeps its own health until the sync has recorded how it ended.
fn is_going_away(metadata: &Value) -> bool {
    metadata["deletionTimestamp"].is_string()
        && !metadata["finalizers"].items().iter().any(|name| name == finalizer::HOOK)
}
