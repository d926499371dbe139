//! An Application that another one deploys.

use bulkhead_api::{Health, HealthState};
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
    match HealthState::deserialize(&status["health"]["status"]) {
        Ok(state) => Health::new(state, status["health"]["message"].text()),
        Err(_) => progressing("The app has no health yet"),
    }
}
