//! Health as a caller sees it.

mod agreement;
mod kinds;
mod scripts;

use bulkhead_api::{GroupKind, Health};
use bulkhead_health::Assessor;
use serde_json::Value;

fn assess(assessor: &Assessor, object: &Value) -> Option<Health> {
    let text =
        |name: &str| object[name].as_str().expect("a test object has its apiVersion and kind");
    let group = text("apiVersion").rsplit_once('/').unwrap_or_default().0;
    assessor.assess(&GroupKind::new(group, text("kind")), object)
}
