//! Object metadata and the scalar types that several resources share.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::shape::shapes;

/// Labels, annotations or the data of a ConfigMap.
pub type StringMap = BTreeMap<String, String>;

shapes! {
    /// The part of Kubernetes' object metadata that Bulkhead reads.
    struct Meta {
        optional {
            /// The object's name.
            name: String,
            /// Empty for a cluster-scoped object.
            namespace: String,
            /// Tells this object from an earlier one of the same name.
            uid: String,
            /// Changes with every write.
            resource_version: String,
            /// The object's labels.
            labels: StringMap,
            /// The object's annotations.
            annotations: StringMap,
            /// What must finish before the object goes.
            finalizers: Vec<String>,
            /// Set once deletion was asked for.
            deletion_timestamp: Option<Time>,
        }
    }

    /// A name and its text.
    struct NameValue {
        required {
            /// The name.
            name: String,
            /// The text.
            value: String,
        }
    }
}

impl Meta {
    /// The value of one annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }
}

/// An instant, written as RFC 3339.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub jiff::Timestamp);

impl From<jiff::Timestamp> for Time {
    /// Keeps whole seconds, as Kubernetes does.
    fn from(instant: jiff::Timestamp) -> Self {
        Self(jiff::Timestamp::from_second(instant.as_second()).unwrap_or(instant))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl JsonSchema for Time {
    fn schema_name() -> Cow<'static, str> {
        "Time".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "date-time"})
    }
}

/// A JSON object of any shape, which the API server stores as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FreeForm(pub serde_json::Map<String, serde_json::Value>);

impl JsonSchema for FreeForm {
    fn schema_name() -> Cow<'static, str> {
        "FreeForm".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

/// A number that may also be written as text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum IntOrString {
    /// Written as a number.
    Int(i64),
    /// Written as text.
    String(String),
}

impl Default for IntOrString {
    fn default() -> Self {
        Self::Int(0)
    }
}

impl JsonSchema for IntOrString {
    fn schema_name() -> Cow<'static, str> {
        "IntOrString".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true})
    }
}
