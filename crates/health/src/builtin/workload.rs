//! The kinds that roll out Pods.

use bulkhead_api::{Health, HealthState};
use serde_json::Value;

use crate::object::{
    Lenient, condition, explanation, healthy, progressing, true_condition, unobserved,
};

pub(super) fn deployment(object: &Value) -> Health {
    if object["spec"]["paused"] == true {
        return Health::new(HealthState::Suspended, "The rollout is paused");
    }
    if is_stale(object) {
        return unobserved();
    }
    if condition(object, "Progressing").is_some_and(|c| c["reason"] == "ProgressDeadlineExceeded") {
        return Health::new(HealthState::Degraded, "The rollout made no progress by its deadline");
    }
    let status = &object["status"];
    let updated = status["updatedReplicas"].count();
    let old = status["replicas"].count().saturating_sub(updated);
    short_of(updated, object["spec"]["replicas"].count(), "updated")
        .or_else(|| (old > 0).then(|| progressing(format!("Old Pods yet to stop: {old}"))))
        .or_else(|| short_of(status["availableReplicas"].count(), updated, "available"))
        .unwrap_or_else(healthy)
}

pub(super) fn stateful_set(object: &Value) -> Health {
    let status = &object["status"];
    if is_stale(object) || status["observedGeneration"].count() == 0 {
        return unobserved();
    }
    short_of(status["readyReplicas"].count(), object["spec"]["replicas"].count(), "ready")
        .or_else(|| pending_revision(&object["spec"], status))
        .unwrap_or_else(healthy)
}

/// What a StatefulSet's update strategy has yet to do by itself.
fn pending_revision(spec: &Value, status: &Value) -> Option<Health> {
    let strategy = &spec["updateStrategy"];
    match (strategy["type"].text(), &strategy["rollingUpdate"]) {
        ("OnDelete", _) => None,
        ("RollingUpdate", rolling) if rolling.is_object() => {
            let wanted = spec["replicas"].as_i64()?.saturating_sub(rolling["partition"].as_i64()?);
            short_of(status["updatedReplicas"].count(), wanted, "updated")
        }
        _ => {
            let target = status["updateRevision"].text();
            (target != status["currentRevision"].text())
                .then(|| progressing(format!("Pods are moving to revision {target}")))
        }
    }
}

pub(super) fn daemon_set(object: &Value) -> Health {
    if is_stale(object) {
        return unobserved();
    }
    if object["spec"]["updateStrategy"]["type"] == "OnDelete" {
        return healthy();
    }
    let status = &object["status"];
    let nodes = status["desiredNumberScheduled"].count();
    short_of(status["updatedNumberScheduled"].count(), nodes, "updated")
        .or_else(|| short_of(status["numberAvailable"].count(), nodes, "available"))
        .unwrap_or_else(healthy)
}

pub(super) fn replica_set(object: &Value) -> Health {
    if is_stale(object) {
        return unobserved();
    }
    if let Some(failure) = true_condition(object, "ReplicaFailure") {
        return Health::new(HealthState::Degraded, explanation(failure));
    }
    let available = object["status"]["availableReplicas"].count();
    short_of(available, object["spec"]["replicas"].count(), "available").unwrap_or_else(healthy)
}

fn is_stale(object: &Value) -> bool {
    object["status"]["observedGeneration"].count() < object["metadata"]["generation"].count()
}

fn short_of(actual: i64, wanted: i64, state: &str) -> Option<Health> {
    (actual < wanted).then(|| progressing(format!("{actual} of {wanted} Pods are {state}")))
}
