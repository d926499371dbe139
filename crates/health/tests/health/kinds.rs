//! The kinds that need no script, on the samples in `samples.yaml`.

use bulkhead_health::Assessor;
use serde_json::{Value, json};

/// Expands `Type=Status/reason` to a condition.
fn condition(short: &Value) -> Value {
    let Some((name, rest)) = short.as_str().and_then(|short| short.split_once('=')) else {
        return short.clone();
    };
    let (status, reason) = rest.split_once('/').unwrap_or((rest, ""));
    json!({"type": name, "status": status, "reason": reason})
}

#[test]
fn each_sample_has_its_health() {
    let samples: Value = bulkhead_yaml::from_str(include_str!("samples.yaml")).unwrap();
    for (name, samples) in samples.as_object().unwrap() {
        for sample in samples.as_array().unwrap() {
            let mut object = sample.clone();
            let (api_version, kind) = name.split_once(' ').unwrap();
            (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
            object["metadata"]["generation"] = 2.into();
            if let Some(conditions) = sample["when"].as_array() {
                object["status"]["conditions"] = conditions.iter().map(condition).collect();
            }
            let health = crate::assess(&Assessor::default(), &object);
            assert_eq!(
                json!(health.as_ref().map(|health| health.status)),
                sample["is"],
                "{name} {sample}"
            );
            if let Some(message) = sample["says"].as_str() {
                assert_eq!(health.unwrap().message, message, "{name} {sample}");
            }
        }
    }
}
