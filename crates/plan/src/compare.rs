//! Decides whether a live object is as declared, asking as little as possible.
//!
//! The steps, cheapest first: a remembered [`Verdict`]; equal fingerprints; [`is_evidently_equal`]
//! on the fetched object; and [`is_unchanged_by`] on the answer to a dry run. Only the last can
//! say that they differ.

use bulkhead_api::GroupKind;
use serde_json::Value;

use crate::{Fingerprint, Live, normalize, ownership, quantity};

/// What a comparison found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finding {
    /// The object is as declared.
    Equal,
    /// It differs only in ignored fields.
    EqualButIgnored,
    /// It differs, and a dry run accepted the change.
    Differs,
    /// A dry run refused the change.
    Refused,
}

impl Finding {
    /// Whether the object counts as Synced.
    pub fn is_synced(self) -> bool {
        matches!(self, Self::Equal | Self::EqualButIgnored)
    }
}

/// A finding, and what it rests on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Verdict {
    finding: Finding,
    desired: Fingerprint,
    live: Fingerprint,
    rests_on_owned: bool,
}

impl Verdict {
    /// `owns_all` says that every declared field is ours. A change to any other field then leaves
    /// an `Equal` standing.
    pub fn new(finding: Finding, desired: Fingerprint, live: &Live, owns_all: bool) -> Self {
        let rests_on_owned = owns_all && finding.is_synced();
        let live = if rests_on_owned { live.owned } else { live.content };
        Self { finding, desired, live, rests_on_owned }
    }

    /// Whether it found the object as declared.
    pub fn is_synced(&self) -> bool {
        self.finding.is_synced()
    }

    /// The finding, if it still holds.
    pub fn recall(&self, desired: Fingerprint, live: &Live) -> Option<Finding> {
        let now = if self.rests_on_owned { live.owned } else { live.content };
        (self.desired == desired && self.live == now).then_some(self.finding)
    }
}

/// Whether the fields that we own have exactly the declared values, up to the API server's known
/// habits. `ignore` removes ignored fields. `None` means doubt, not difference.
pub fn is_evidently_equal<E>(
    kind: &GroupKind,
    desired: &Value,
    live: &Value,
    ignore: impl Fn(&mut Value) -> Result<(), E>,
) -> Result<Option<Finding>, E> {
    let Some(owned) = ownership::owned_values(live) else { return Ok(None) };
    let habits = Habits { built_in: normalize::is_built_in(kind), is_crd: kind.is_crd() };
    let desired = normalize::comparable(desired.clone());
    equal_up_to_ignored(desired, owned, ignore, |desired, owned| {
        habits.agree(desired, owned, ["", ""])
    })
}

/// Whether applying would change nothing, given the API server's answer to a dry run.
pub fn is_unchanged_by<E>(
    live: &Value,
    predicted: &Value,
    ignore: impl Fn(&mut Value) -> Result<(), E>,
) -> Result<Finding, E> {
    let [live, predicted] = [live, predicted].map(|object| normalize::comparable(object.clone()));
    Ok(equal_up_to_ignored(live, predicted, ignore, Value::eq)?.unwrap_or(Finding::Differs))
}

/// Whether a dry run would leave us owning what we own now.
pub fn owns_the_same(live: &Value, predicted: &Value) -> bool {
    ownership::owned_values(live).is_some_and(|now| Some(now) == ownership::owned_values(predicted))
}

fn equal_up_to_ignored<E>(
    mut one: Value,
    mut other: Value,
    ignore: impl Fn(&mut Value) -> Result<(), E>,
    agree: impl Fn(&Value, &Value) -> bool,
) -> Result<Option<Finding>, E> {
    if agree(&one, &other) {
        return Ok(Some(Finding::Equal));
    }
    ignore(&mut one)?;
    ignore(&mut other)?;
    let agree = agree(&normalize::comparable(one), &normalize::comparable(other));
    Ok(agree.then_some(Finding::EqualButIgnored))
}

/// What the API server does to a manifest on its way to storage.
struct Habits {
    built_in: bool,
    is_crd: bool,
}

impl Habits {
    /// `place` holds the names of the two enclosing fields, the nearer one last.
    fn agree(&self, desired: &Value, owned: &Value, place: [&str; 2]) -> bool {
        match (desired, owned) {
            (Value::Object(desired), Value::Object(owned)) => {
                let declared_agree = desired.iter().all(|(name, value)| match owned.get(name) {
                    Some(live) => self.agree(value, live, [place[1], name]),
                    None => self.is_omitted(place[1], name, value),
                });
                let mut undeclared = owned.iter().filter(|(name, _)| !desired.contains_key(*name));
                declared_agree
                    && undeclared.all(|(name, value)| self.is_default(place[1], name, value))
            }
            (Value::Array(desired), Value::Array(owned)) => {
                desired.len() == owned.len()
                    && desired
                        .iter()
                        .zip(owned)
                        .all(|(desired, owned)| self.agree(desired, owned, place))
            }
            // We own the field and it is not stored, so what we applied was its zero value.
            (_, Value::Null) => desired.is_null() || (self.built_in && is_zero(desired)),
            _ => {
                desired == owned
                    || (self.built_in && is_quantity(place) && quantity::are_equal(desired, owned))
            }
        }
    }

    /// Empty values inside a list that is owned as a whole, which the API server does not store.
    fn is_omitted(&self, parent: &str, name: &str, value: &Value) -> bool {
        match (parent, name) {
            ("rules", _) => self.built_in && value.as_array().is_some_and(Vec::is_empty),
            ("subjects", "apiGroup") | ("tolerations", _) => self.built_in && value == "",
            _ => false,
        }
    }

    /// Defaults inside a value that is owned as a whole.
    fn is_default(&self, parent: &str, name: &str, value: &Value) -> bool {
        if self.is_crd {
            return (parent, name) == ("spec", "conversion") && value["strategy"] == "None";
        }
        self.built_in
            && match (parent, name) {
                ("fieldRef" | "volumeClaimTemplates", "apiVersion") => value == "v1",
                ("resourceFieldRef", "divisor") => value == "0",
                ("volumeClaimTemplates", "kind") => value == "PersistentVolumeClaim",
                ("volumeClaimTemplates", "status") => value["phase"] == "Pending",
                ("spec", "volumeMode") => value == "Filesystem",
                ("ports", "protocol") => value == "TCP",
                ("rules", "scope") => value == "*",
                ("roleRef" | "subjects", "apiGroup") => value == "rbac.authorization.k8s.io",
                ("metadata", "creationTimestamp") => value.is_null(),
                _ => false,
            }
    }
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(list) => list.is_empty(),
        Value::Object(map) => map.is_empty(),
    }
}

fn is_quantity(place: [&str; 2]) -> bool {
    matches!(place, ["limits" | "requests" | "hard" | "capacity", _] | ["emptyDir", "sizeLimit"])
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use serde_json::json;

    use super::*;

    /// Compares `desired` with a live `spec` of which we own `fields`.
    fn evident(group: &str, desired: Value, spec: Value, fields: Value) -> Option<Finding> {
        let live = json!({"apiVersion": "v", "spec": spec, "metadata": {"managedFields": [
            {"manager": "argocd-controller", "operation": "Apply", "apiVersion": "v", "fieldsV1": {"f:spec": fields}},
        ]}});
        let ignore = |object: &mut Value| {
            object["spec"].as_object_mut().unwrap().remove("ignored");
            Ok::<_, Infallible>(())
        };
        is_evidently_equal(
            &GroupKind::new(group, "Thing"),
            &json!({"spec": desired}),
            &live,
            ignore,
        )
        .unwrap()
    }

    #[test]
    fn the_api_servers_habits_are_no_difference() {
        let desired = json!({
            "hostNetwork": false,
            "limits": {"cpu": "1000m"},
            "volumeClaimTemplates": [{"spec": {}}],
        });
        let live = json!({
            "theirs": 1,
            "limits": {"cpu": "1"},
            "volumeClaimTemplates": [{"apiVersion": "v1", "spec": {"volumeMode": "Filesystem"}}],
        });
        let fields =
            json!({"f:hostNetwork": {}, "f:limits": {"f:cpu": {}}, "f:volumeClaimTemplates": {}});
        assert_eq!(
            evident("apps", desired.clone(), live.clone(), fields.clone()),
            Some(Finding::Equal)
        );
        assert_eq!(evident("example.com", desired, live, fields), None);
    }

    #[test]
    fn anything_else_is_doubt() {
        let owns_a = json!({"f:a": {}});
        for (desired, live) in [
            (json!({"a": 1}), json!({"a": 2})),
            (json!({"a": "1000m"}), json!({"a": "1"})),
            (json!({}), json!({"a": 1})),
            (json!({"a": 1, "b": false}), json!({"a": 1})),
            (json!({"a": 1, "b": 2}), json!({"a": 1, "b": 2})),
            (json!({"a": [{"x": 1}]}), json!({"a": [{"x": 1, "y": 1}]})),
        ] {
            assert_eq!(evident("apps", desired.clone(), live, owns_a.clone()), None, "{desired}");
        }
    }

    #[test]
    fn an_ignored_difference_is_told_apart() {
        let found = evident(
            "apps",
            json!({"a": 1, "ignored": 1}),
            json!({"a": 1, "ignored": 2}),
            json!({"f:a": {}}),
        );
        assert_eq!(found, Some(Finding::EqualButIgnored));
    }
}
