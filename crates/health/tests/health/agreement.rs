//! Agreement with the verdicts that Argo CD gives.

use std::path::Path;

use bulkhead_health::Assessor;
use serde_json::{Value, json};

/// The lines whose `health` is not ours, with what we say.
fn disagreements(cases: &[Value]) -> Vec<String> {
    let differs = |(line, case): (usize, &Value)| {
        let ours = crate::assess(&Assessor::default(), &case["object"]);
        let ours = json!(ours.map(|health| health.status));
        let (kind, theirs) = (&case["object"]["kind"], &case["health"]);
        (ours != *theirs).then(|| format!("line {line}, {kind}: {ours}, not {theirs}"))
    };
    (1..).zip(cases).filter_map(differs).collect()
}

#[test]
fn conformance_of_built_in_kinds() {
    assert_eq!(disagreements(&bulkhead_conformance::cases("health")), [""; 0]);
}

/// Runs only if `BULKHEAD_UPSTREAM` names a folder with Argo CD's samples of custom resources.
#[test]
fn our_rules_agree_on_most_upstream_samples() {
    let Some(folder) = std::env::var_os("BULKHEAD_UPSTREAM") else { return };
    let cases = bulkhead_conformance::cases_in(&Path::new(&folder).join("health.jsonl"));
    let differing = disagreements(&cases);
    println!("{} of {} differ: {differing:#?}", differing.len(), cases.len());
    assert!(differing.len() * 100 <= cases.len() * 5);
}
