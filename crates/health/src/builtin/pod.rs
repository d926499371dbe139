//! Pods.

use bulkhead_api::Health;
use bulkhead_api::HealthState::{Degraded, Unknown};
use bulkhead_api::names::annotation::HOOK;
use serde_json::Value;

use crate::object::{Lenient, annotation, explanation, healthy, progressing, true_condition};

/// `true` has a Pod that may end judged like one that should keep running.
const IGNORE_RESTART_POLICY: &str = "argocd.argoproj.io/ignore-restart-policy";
const HOOK_PHASES: [&str; 6] =
    ["PreSync", "Sync", "PostSync", "SyncFail", "PreDelete", "PostDelete"];

pub(super) fn pod(object: &Value) -> Health {
    let status = &object["status"];
    let policy = object["spec"]["restartPolicy"].text();
    let keeps_running = policy == "Always"
        || annotation(object, IGNORE_RESTART_POLICY) == Some("true") && !is_hook(object);
    let containers = status["containerStatuses"].items();

    // A Pod that runs to an end may yet get its image, and would then run after its sync failed.
    if keeps_running && let Some(fault) = containers.iter().find_map(cannot_start) {
        return Health::new(Degraded, fault);
    }
    match status["phase"].text() {
        "Succeeded" => healthy(),
        "Failed" => Health::new(Degraded, failure(status)),
        "Pending" => progressing("The Pod has not started yet"),
        "Running" if keeps_running => serving(object, containers),
        "Running" if matches!(policy, "Never" | "OnFailure") => {
            progressing("The Pod has not finished yet")
        }
        _ => Health::new(Unknown, explanation(status)),
    }
}

fn serving(object: &Value, containers: &[Value]) -> Health {
    if true_condition(object, "Ready").is_some() {
        return healthy();
    }
    match containers.iter().find(|container| container["lastState"]["terminated"].is_object()) {
        Some(container) => {
            let name = container["name"].text();
            Health::new(Degraded, format!("Container {name} restarted, and the Pod is not ready"))
        }
        None => progressing("The Pod is not ready yet"),
    }
}

fn cannot_start(container: &Value) -> Option<String> {
    let waiting = &container["state"]["waiting"];
    let reason = waiting["reason"].text();
    (reason.starts_with("Err") || reason.ends_with("Error") || reason.ends_with("BackOff"))
        .then(|| format!("Container {}: {}", container["name"].text(), explanation(waiting)))
}

fn failure(status: &Value) -> String {
    let mut containers =
        status["initContainerStatuses"].items().iter().chain(status["containerStatuses"].items());
    match (status["message"].text(), containers.find_map(bad_exit)) {
        ("", Some(exit)) => exit,
        ("", None) => "The Pod failed".to_owned(),
        (message, _) => message.to_owned(),
    }
}

fn bad_exit(container: &Value) -> Option<String> {
    let end = &container["state"]["terminated"];
    let (name, code) = (container["name"].text(), end["exitCode"].count());
    match explanation(end) {
        _ if code == 0 => None,
        "" => Some(format!("Container {name} exited with code {code}")),
        why => Some(format!("Container {name} exited with code {code}: {why}")),
    }
}

fn is_hook(object: &Value) -> bool {
    match annotation(object, HOOK) {
        Some(list) => {
            let mut phases = list.split(',').map(str::trim);
            phases.clone().all(|phase| phase != "Skip") || phases.any(|p| HOOK_PHASES.contains(&p))
        }
        None => annotation(object, "helm.sh/hook").is_some_and(|hook| hook != "crd-install"),
    }
}
