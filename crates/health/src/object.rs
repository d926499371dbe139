//! Reading an object of any shape. A field that is absent, or of another type, reads as empty.

use bulkhead_api::{Health, HealthState};
use serde_json::Value;

/// The message for a status that describes an earlier spec.
pub(crate) const UNOBSERVED: &str = "Its controller has not seen the latest change yet";

/// Lenient views of a JSON value.
pub(crate) trait Lenient {
    /// The string, or `""`.
    fn text(&self) -> &str;
    /// The whole number, or 0.
    fn count(&self) -> i64;
    /// The list's items, or none.
    fn items(&self) -> &[Value];
}

impl Lenient for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn count(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }
}

/// The entries of `status.conditions`.
pub(crate) fn conditions(object: &Value) -> &[Value] {
    object["status"]["conditions"].items()
}

/// The first condition of this type.
pub(crate) fn condition<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    conditions(object).iter().find(|condition| condition["type"] == name)
}

/// The condition of this type, if its status is `True`.
pub(crate) fn true_condition<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    condition(object, name).filter(|condition| condition["status"] == "True")
}

/// What a condition says: its message, or else its reason.
pub(crate) fn explanation(condition: &Value) -> &str {
    match condition["message"].text() {
        "" => condition["reason"].text(),
        message => message,
    }
}

/// Whether `part`, a status or a condition, says that it describes an earlier spec of `object`.
pub(crate) fn is_outdated(part: &Value, object: &Value) -> bool {
    let observed = &part["observedGeneration"];
    // Argo Rollouts writes it as text, and a controller that never sets it may write 0.
    let observed = observed.as_i64().or_else(|| observed.text().parse().ok()).unwrap_or_default();
    observed != 0 && observed < object["metadata"]["generation"].count()
}

/// The state with exactly this name.
pub(crate) fn state_named(name: &str) -> Option<HealthState> {
    use HealthState::{Degraded, Healthy, Missing, Progressing, Suspended, Unknown};
    let states = [Healthy, Suspended, Progressing, Missing, Degraded, Unknown];
    states.into_iter().find(|state| state.to_string() == name)
}

/// The annotation under `key`.
pub(crate) fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// Healthy, which needs no explanation.
pub(crate) fn healthy() -> Health {
    Health::new(HealthState::Healthy, "")
}

/// Progressing, and what for.
pub(crate) fn progressing(message: impl Into<String>) -> Health {
    Health::new(HealthState::Progressing, message)
}

/// The health of an object whose status describes an earlier spec.
pub(crate) fn unobserved() -> Health {
    progressing(UNOBSERVED)
}
