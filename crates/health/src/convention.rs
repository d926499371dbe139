//! The conditions that most custom resources share: `Ready`, `Reconciling` and `Stalled`.

use bulkhead_api::HealthState::{Degraded, Progressing};
use bulkhead_api::{GroupKind, Health};
use serde_json::Value;

use crate::object::{condition, explanation, healthy, is_outdated, unobserved};

/// The health of a custom resource, if it has one of these conditions.
pub(crate) fn assess(kind: &GroupKind, object: &Value) -> Option<Health> {
    // A CRD's group always has a dot. This leaves out Nodes, which have a Ready condition too.
    if !kind.group.contains('.') {
        return None;
    }
    let [stalled, reconciling, ready] =
        ["Stalled", "Reconciling", "Ready"].map(|name| condition(object, name));
    let is_true = |condition: &&Value| condition["status"] == "True";
    // Ready is also False while things start, so only Stalled is taken for a failure.
    let trouble = (stalled.filter(is_true).map(|condition| (condition, Degraded)))
        .or(reconciling.filter(is_true).map(|condition| (condition, Progressing)))
        .or(ready.filter(|ready| !is_true(ready)).map(|condition| (condition, Progressing)));

    let deciding = trouble.map(|(condition, _)| condition).or(ready).or(reconciling).or(stalled)?;
    let dated = if deciding["observedGeneration"].is_null() { &object["status"] } else { deciding };
    Some(match trouble {
        _ if is_outdated(dated, object) => unobserved(),
        Some((condition, state)) => Health::new(state, explanation(condition)),
        None => healthy(),
    })
}
