//! The kinds whose health is one phase, condition or address.

use bulkhead_api::Health;
use bulkhead_api::HealthState::{Degraded, Healthy, Progressing, Suspended, Unknown};
use serde_json::Value;

use crate::object::{Lenient, condition, explanation, healthy, progressing};

pub(super) fn job(object: &Value) -> Health {
    if let Some(failed) = condition(object, "Failed") {
        return Health::new(Degraded, explanation(failed));
    }
    match (condition(object, "Suspended"), condition(object, "Complete")) {
        (Some(suspended), _) if suspended["status"] == "True" => {
            Health::new(Suspended, "The Job is suspended")
        }
        (None, None) => progressing("The Job has not finished yet"),
        // As in Argo CD, a Job that was resumed counts as Healthy even while it runs.
        _ => healthy(),
    }
}

pub(super) fn service(object: &Value) -> Health {
    if object["spec"]["type"] == "LoadBalancer" { load_balancer(object) } else { healthy() }
}

pub(super) fn load_balancer(object: &Value) -> Health {
    match object["status"]["loadBalancer"]["ingress"].items() {
        [] => progressing("No load balancer has given it an address yet"),
        _ => healthy(),
    }
}

pub(super) fn volume_claim(object: &Value) -> Health {
    match object["status"]["phase"].text() {
        "Bound" => healthy(),
        "Pending" => progressing("No volume is bound yet"),
        "Lost" => Health::new(Degraded, "The bound volume no longer exists"),
        _ => Health::new(Unknown, "The claim reports no known phase"),
    }
}

pub(super) fn api_service(object: &Value) -> Health {
    match condition(object, "Available") {
        Some(available) if available["status"] == "True" => healthy(),
        Some(unavailable) => progressing(explanation(unavailable)),
        None => progressing("The API server has not probed it yet"),
    }
}

pub(super) fn workflow(object: &Value) -> Health {
    let state = match object["status"]["phase"].text() {
        "Succeeded" => Healthy,
        "Failed" | "Error" => Degraded,
        "" | "Pending" | "Running" => Progressing,
        _ => Unknown,
    };
    Health::new(state, object["status"]["message"].text())
}
