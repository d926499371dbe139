//! HorizontalPodAutoscalers.

use bulkhead_api::{Health, HealthState};
use serde_json::Value;

use crate::object::{Lenient, annotation, conditions, explanation, healthy, progressing};

/// Where `autoscaling/v1`, which has no field for them, keeps the conditions.
const V1_CONDITIONS: &str = "autoscaling.alpha.kubernetes.io/conditions";

pub(super) fn autoscaler(object: &Value) -> Health {
    let Some(json) = annotation(object, V1_CONDITIONS).filter(|_| super::version(object) != "v2")
    else {
        return judge(conditions(object));
    };
    match serde_json::from_str::<Option<Vec<Value>>>(json) {
        Ok(conditions) => judge(&conditions.unwrap_or_default()),
        Err(error) => Health::new(HealthState::Unknown, format!("{V1_CONDITIONS}: {error}")),
    }
}

fn judge(conditions: &[Value]) -> Health {
    if let Some(fault) = conditions.iter().find(|condition| is_fault(condition)) {
        return Health::new(HealthState::Degraded, explanation(fault));
    }
    let works = conditions.iter().any(|condition| {
        matches!(condition["type"].text(), "AbleToScale" | "ScalingLimited")
            && condition["status"] == "True"
    });
    if works { healthy() } else { progressing("The autoscaler is not able to scale yet") }
}

fn is_fault(condition: &Value) -> bool {
    let reason = condition["reason"].text();
    match condition["type"].text() {
        "AbleToScale" => matches!(reason, "FailedGetScale" | "FailedUpdateScale"),
        "ScalingActive" => {
            let metric = reason.strip_prefix("FailedGet").and_then(|r| r.strip_suffix("Metric"));
            matches!(metric, Some("Resource" | "Object" | "Pods" | "External"))
                || matches!(reason, "FailedComputeMetricsReplicas" | "InvalidSelector")
        }
        _ => false,
    }
}
