//! An Application that another one deploys.

use bulkhead_api::{ApplicationSpec, ComparedTo, Health, HealthState};
use serde::Deserialize;
use serde_json::Value;

use crate::object::{Lenient, conditions, progressing};

pub(super) fn application(object: &Value) -> Health {
    let status = &object["status"];
    let operation = &status["operationState"];
    let phase = operation["phase"].text();
    if object["operation"].is_object() || matches!(phase, "Running" | "Terminating") {
        return progressing("The app is syncing");
    }
    if status["sync"]["status"] != "Synced" {
        let error = conditions(object).iter().find(|c| c["type"].text().ends_with("Error"));
        return match error {
            Some(error) => progressing(error["message"].text()),
            None => progressing("The app is not Synced yet"),
        };
    }
    if !describes_spec(object) {
        return progressing("The app has not compared its latest spec yet");
    }
    match HealthState::deserialize(&status["health"]["status"]) {
        Ok(state) => Health::new(state, status["health"]["message"].text()),
        Err(_) => progressing("The app has no health yet"),
    }
}

/// Whether the status is about the sources and the destination that the spec has now.
fn describes_spec(object: &Value) -> bool {
    let compared = ComparedTo::deserialize(&object["status"]["sync"]["comparedTo"]);
    let (Ok(spec), Ok(compared)) = (ApplicationSpec::deserialize(&object["spec"]), compared) else {
        return true;
    };
    let sources =
        if compared.sources.is_empty() { compared.source.as_slice() } else { &compared.sources };
    sources == spec.all_sources() && compared.destination.namespace == spec.destination.namespace
}
