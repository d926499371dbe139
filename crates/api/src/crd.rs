//! The CustomResourceDefinitions, generated from the types.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::names::{ARGO_GROUP, ARGO_VERSION};
use crate::{AppProject, Application};

/// Every CRD that Bulkhead needs.
pub fn all() -> Vec<Value> {
    let applications = [
        column("Sync Status", ".status.sync.status", 0),
        column("Health Status", ".status.health.status", 0),
        column("Project", ".spec.project", 0),
        column("Condition", ".status.conditions[0].type", 0),
        column("Destination", ".spec.destination.namespace", 1),
        column("Revision", ".status.sync.revision", 1),
        column("Message", ".status.conditions[0].message", 1),
    ];
    let projects = [
        column("Source Namespaces", ".spec.sourceNamespaces", 0),
        column("Description", ".spec.description", 0),
        column("Repositories", ".spec.sourceRepos", 1),
        column("Destinations", ".spec.destinations", 1),
    ];
    vec![
        definition::<Application>("Application", ["app", "apps"], &applications),
        definition::<AppProject>("AppProject", ["appproj", "appprojs"], &projects),
    ]
}

/// `kubectl get` shows a column whose priority is above 0 only with `-o wide`.
fn column(name: &str, path: &str, priority: u8) -> Value {
    json!({"name": name, "type": "string", "jsonPath": path, "priority": priority})
}

fn definition<T: JsonSchema>(kind: &str, short_names: [&str; 2], columns: &[Value]) -> Value {
    let singular = kind.to_lowercase();
    let plural = format!("{singular}s");
    let mut columns = columns.to_vec();
    columns.push(json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.{ARGO_GROUP}"),
            "labels": {"app.kubernetes.io/part-of": "bulkhead"},
        },
        "spec": {
            "group": ARGO_GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": kind,
                "listKind": format!("{kind}List"),
                "singular": singular,
                "plural": plural,
                "shortNames": short_names,
            },
            // No status subresource, as in Argo CD: clients write status and spec together.
            "versions": [{
                "name": ARGO_VERSION,
                "served": true,
                "storage": true,
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": structural_schema::<T>()},
            }],
        },
    })
}

fn structural_schema<T: JsonSchema>() -> Value {
    let mut settings = SchemaSettings::openapi3();
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    // Without `nullable` the API server drops a null, so that `automated:` reads as absent.
    let settings = settings.with_transform(RecursiveTransform(|schema: &mut Schema| {
        schema.remove("nullable");
        schema.remove("title");
    }));
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    schema["properties"]["apiVersion"] = json!({"type": "string"});
    schema["properties"]["kind"] = json!({"type": "string"});
    schema["properties"]["metadata"] = json!({"type": "object"});
    // One writer owns all of a status, and tracking it field by field makes each write dearer.
    if let Some(status) = schema["properties"].get_mut("status") {
        status["x-kubernetes-map-type"] = json!("atomic");
    }
    schema
}
