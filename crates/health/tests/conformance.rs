//! Agreement with the verdicts that Argo CD gives.

use bulkhead_api::GroupKind;
use bulkhead_health::Assessor;
use serde_json::{Value, json};

/// The names of the cases whose `health` is not ours, with what we say.
fn disagreements(cases: &[Value]) -> Vec<String> {
    let assessor = Assessor::default();
    let differs = |case: &Value| {
        let object = &case["object"];
        let group = object["apiVersion"].as_str()?.rsplit_once('/').unwrap_or_default().0;
        let kind = GroupKind::new(group, object["kind"].as_str()?);
        let ours = json!(assessor.assess(&kind, object).map(|health| health.status));
        (ours != case["health"])
            .then(|| format!("{}: {ours}, not {}", case["name"], case["health"]))
    };
    cases.iter().filter_map(differs).collect()
}

#[test]
fn conformance_of_built_in_kinds() {
    assert_eq!(disagreements(&bulkhead_conformance::cases("health")), [""; 0]);
}
