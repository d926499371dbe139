//! The kinds that Argo CD judges without a script, with the same verdicts, and Application.

mod application;
mod autoscaler;
mod pod;
mod simple;
mod workload;

use bulkhead_api::names::ARGO_GROUP;
use bulkhead_api::{GroupKind, Health, HealthState};
use serde_json::Value;

use crate::object::Lenient;

type Check = fn(&Value) -> Health;

const ANY: Option<&[&str]> = None;
const V1: Option<&[&str]> = Some(&["v1"]);

/// The health of `object`, if its kind is built in.
pub(crate) fn assess(kind: &GroupKind, object: &Value) -> Option<Health> {
    let (check, versions): (Check, _) = match (kind.group.as_str(), kind.kind.as_str()) {
        ("", "PersistentVolumeClaim") => (simple::volume_claim, V1),
        ("", "Pod") => (pod::pod, V1),
        ("", "Service") => (simple::service, V1),
        ("apps", "DaemonSet") => (workload::daemon_set, V1),
        ("apps", "Deployment") => (workload::deployment, V1),
        ("apps", "ReplicaSet") => (workload::replica_set, V1),
        ("apps", "StatefulSet") => (workload::stateful_set, V1),
        ("batch", "Job") => (simple::job, V1),
        ("autoscaling", "HorizontalPodAutoscaler") => {
            (autoscaler::autoscaler, Some(["v1", "v2"].as_slice()))
        }
        ("apiregistration.k8s.io", "APIService") => {
            (simple::api_service, Some(["v1", "v1beta1"].as_slice()))
        }
        ("networking.k8s.io" | "extensions", "Ingress") => (simple::load_balancer, ANY),
        (ARGO_GROUP, "Application") => (application::application, ANY),
        (ARGO_GROUP, "Workflow") => (simple::workflow, ANY),
        _ => return None,
    };
    // The items of a list of built-in objects carry no apiVersion.
    let version = version(object);
    if version.is_empty() || versions.is_none_or(|known| known.contains(&version)) {
        return Some(check(object));
    }
    Some(Health::new(HealthState::Unknown, format!("Version {version} of {kind} has no check")))
}

fn version(object: &Value) -> &str {
    let api_version = object["apiVersion"].text();
    api_version.rsplit_once('/').map_or(api_version, |(_, version)| version)
}
