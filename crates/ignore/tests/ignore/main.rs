//! Ignored fields and kinds as a caller sees them.

mod jq;
mod keep;
mod settings;
mod strip;

use bulkhead_api::ObjectKey;
use bulkhead_ignore::{Error, GlobalRules, Rules};
use serde_json::{Value, json};

fn key() -> ObjectKey {
    ObjectKey::new("apps", "Deployment", "shop", "cart")
}

/// The rules of an app with one entry, which is for every kind unless it says otherwise.
fn try_rules(mut entry: Value) -> Result<Rules, Error> {
    if entry["kind"].is_null() {
        (entry["group"], entry["kind"]) = ("*".into(), "*".into());
    }
    Rules::new(&GlobalRules::default(), &[serde_json::from_value(entry).expect("an entry")])
}

fn rules(entry: Value) -> Rules {
    try_rules(entry).expect("a valid rule")
}

fn jq(path: &str) -> Rules {
    rules(json!({"jqPathExpressions": [path]}))
}

fn pointers(pointers: &[&str]) -> Rules {
    rules(json!({"jsonPointers": pointers}))
}

fn stripped(rules: &Rules, live: &Value, object: &Value) -> Value {
    let mut object = object.clone();
    rules.strip(&key(), live, &mut object).expect("a rule within its limits");
    object
}

fn kept(rules: &Rules, live: &Value, desired: &Value) -> Value {
    let mut desired = desired.clone();
    rules.keep_live(&key(), live, &mut desired).expect("a rule within its limits");
    desired
}
