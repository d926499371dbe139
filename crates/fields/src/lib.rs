//! Which manager owns which field of an object.
//!
//! The API server records that in `metadata.managedFields`, as a tree in the FieldsV1 notation:
//! `f:NAME` is a field, `k:JSON` a list item by its merge keys, `v:JSON` a list item by its value,
//! `i:N` a list item by its position, and `.` the enclosing node itself.

use std::collections::HashMap;

use serde_json::{Map, Value};

/// One entry of an object's `managedFields`.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    /// Who wrote.
    pub manager: &'a str,
    /// Whether it wrote by server-side apply.
    pub applied: bool,
    /// Such as `status` or `scale`. Empty for the object itself.
    pub subresource: &'a str,
    /// The version in whose shape the fields are named.
    pub api_version: &'a str,
    /// The whole entry.
    pub json: &'a Value,
}

/// The entries of `object`'s `managedFields`.
pub fn entries(object: &Value) -> impl Iterator<Item = Entry<'_>> {
    object["metadata"]["managedFields"].as_array().into_iter().flatten().map(|json| {
        let text = |key: &str| json[key].as_str().unwrap_or_default();
        Entry {
            manager: text("manager"),
            applied: text("operation") == "Apply",
            subresource: text("subresource"),
            api_version: text("apiVersion"),
            json,
        }
    })
}

/// A set of fields.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldSet(Map<String, Value>);

impl FieldSet {
    /// The fields of all those entries of `object` that `wanted` picks.
    pub fn of(object: &Value, wanted: impl Fn(&Entry) -> bool) -> Self {
        let mut set = Self::default();
        for entry in entries(object).filter(wanted) {
            if let Some(tree) = entry.json["fieldsV1"].as_object() {
                unite(&mut set.0, tree);
            }
        }
        set
    }

    /// Adds the fields of `other`.
    pub fn add(&mut self, other: &Self) {
        unite(&mut self.0, &other.0);
    }

    /// The set without the fields of `other`.
    pub fn without(&self, other: &Self) -> Self {
        Self(subtract(&self.0, &other.0))
    }

    /// The top of the tree, to walk it beside an object.
    pub fn root(&self) -> Node<'_> {
        Node(&self.0)
    }

    /// The part of `object` that the set names. A field that the set names and the object lacks
    /// is null, since the API server leaves out an applied `false` or `[]`.
    pub fn project(&self, object: &Value) -> Value {
        if self.0.is_empty() { Value::Object(Map::new()) } else { self.root().project(object) }
    }

    /// Those of the set's fields that `object` has.
    pub fn within(&self, object: &Value) -> Self {
        Self(self.root().within(object))
    }

    /// The set in FieldsV1 notation.
    pub fn into_json(self) -> Value {
        Value::Object(self.0)
    }
}

fn unite(into: &mut Map<String, Value>, from: &Map<String, Value>) {
    for (member, below) in from {
        match (into.get_mut(member), below) {
            (Some(Value::Object(into)), Value::Object(from)) => unite(into, from),
            _ => drop(into.insert(member.clone(), below.clone())),
        }
    }
}

fn subtract(from: &Map<String, Value>, other: &Map<String, Value>) -> Map<String, Value> {
    // A member with nothing below it stands for itself, as `.` does among others.
    let spelled = |node: &Value| match node.as_object() {
        Some(members) if !members.is_empty() => members.clone(),
        _ => Map::from_iter([(".".to_owned(), Value::Object(Map::new()))]),
    };
    let rest = |(member, below): (&String, &Value)| {
        let Some(taken) = other.get(member) else { return Some((member.clone(), below.clone())) };
        let mut rest =
            if member == "." { Map::new() } else { subtract(&spelled(below), &spelled(taken)) };
        if rest.is_empty() {
            return None;
        }
        if rest.len() == 1 {
            rest.remove(".");
        }
        Some((member.clone(), rest.into()))
    };
    from.iter().filter_map(rest).collect()
}

/// One node of a [`FieldSet`].
#[derive(Clone, Copy, Debug)]
pub struct Node<'a>(&'a Map<String, Value>);

/// A list item that a [`Node`] names.
#[derive(Clone, Copy, Debug)]
pub struct Item<'a> {
    /// Its position in the list.
    pub index: usize,
    /// How the set names it, such as `k:{"name":"web"}`.
    pub member: &'a str,
    /// What the set holds of it.
    pub node: Node<'a>,
}

impl<'a> Node<'a> {
    /// Whether the set holds the whole value here, not just some of its parts.
    pub fn is_leaf(self) -> bool {
        self.0.is_empty()
    }

    /// The map fields that the set names here.
    pub fn fields(self) -> impl Iterator<Item = (&'a str, Node<'a>)> {
        self.members().filter_map(|(member, node)| Some((member.strip_prefix("f:")?, node)))
    }

    /// The names of the merge keys of the list here. Empty if it has none.
    pub fn merge_keys(self) -> Vec<String> {
        let first = self.members().find_map(|(member, _)| parse_key(member));
        first.into_iter().flatten().map(|(name, _)| name).collect()
    }

    /// The items of `list` that the set names here, in the list's order.
    pub fn items(self, list: &[Value]) -> Vec<Item<'a>> {
        let keys = self.merge_keys();
        let mut members = HashMap::new();
        for (member, node) in self.members() {
            for name in member_names(member, &keys) {
                members.entry(name).or_insert((member, node));
            }
        }
        let named = |(index, value): (usize, &Value)| {
            let name = match value.as_object() {
                Some(item) if !keys.is_empty() => key_name(item, &keys, None),
                _ => format!("v:{value}"),
            };
            let &(member, node) =
                members.get(&name).or_else(|| members.get(&format!("i:{index}")))?;
            Some(Item { index, member, node })
        };
        list.iter().enumerate().filter_map(named).collect()
    }

    fn members(self) -> impl Iterator<Item = (&'a str, Node<'a>)> {
        self.0.iter().filter_map(|(member, below)| Some((&**member, Node(below.as_object()?))))
    }

    fn project(self, value: &Value) -> Value {
        match value {
            Value::Object(_) if !self.is_leaf() => self
                .fields()
                .map(|(name, node)| (name.to_owned(), node.project(&value[name])))
                .collect(),
            Value::Array(list) if !self.is_leaf() => {
                self.items(list).iter().map(|item| item.node.project(&list[item.index])).collect()
            }
            _ => value.clone(),
        }
    }

    fn within(self, value: &Value) -> Map<String, Value> {
        let below: Vec<(String, Node, &Value)> = match value {
            Value::Array(list) => {
                let items = self.items(list).into_iter();
                items.map(|item| (item.member.to_owned(), item.node, &list[item.index])).collect()
            }
            _ => self
                .fields()
                .filter_map(|(name, node)| Some((format!("f:{name}"), node, value.get(name)?)))
                .collect(),
        };
        let itself = self.0.get_key_value(".").map(|(dot, empty)| (dot.clone(), empty.clone()));
        let below =
            below.into_iter().map(|(member, node, value)| (member, node.within(value).into()));
        below.chain(itself).collect()
    }
}

fn parse_key(member: &str) -> Option<Map<String, Value>> {
    serde_json::from_str(member.strip_prefix("k:")?).ok()
}

/// The names under which a list item can match `member`. A manifest may leave out a merge key
/// that has a default, as ports do with `protocol`.
fn member_names(member: &str, keys: &[String]) -> Vec<String> {
    if let Some(key) = parse_key(member) {
        let defaulted =
            keys.iter().find(|name| *name == "protocol" && key.get(*name) == Some(&"TCP".into()));
        let short = defaulted.map(|name| key_name(&key, keys, Some(name)));
        return short.into_iter().chain([key_name(&key, keys, None)]).collect();
    }
    // Go escapes `<` and `&` in JSON, so the value is written again in our own spelling.
    let value = member.strip_prefix("v:").and_then(|json| serde_json::from_str::<Value>(json).ok());
    vec![value.map_or_else(|| member.to_owned(), |value| format!("v:{value}"))]
}

fn key_name(item: &Map<String, Value>, keys: &[String], without: Option<&String>) -> String {
    let present = keys.iter().filter(|name| Some(*name) != without);
    present.filter_map(|name| Some(format!("{name}={},", item.get(name)?))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn set(tree: Value) -> FieldSet {
        FieldSet::of(&json!({"metadata": {"managedFields": [{"fieldsV1": tree}]}}), |_| true)
    }

    #[test]
    fn projects_only_what_is_owned() {
        let owned = set(json!({
            "f:paused": {},
            "f:selector": {},
            "f:finalizers": {"v:\"a\\u0026b\"": {}},
            "f:env": {"k:{\"name\":\"A\"}": {".": {}, "f:name": {}, "f:value": {}}},
        }));
        let live = json!({
            "replicas": 3,
            "selector": {"app": "web"},
            "finalizers": ["theirs", "a&b"],
            "env": [{"name": "B"}, {"name": "A", "value": "1", "x": 1}, {"name": "A", "value": "2"}],
        });
        let expected = json!({
            "paused": null,
            "selector": {"app": "web"},
            "finalizers": ["a&b"],
            "env": [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}],
        });
        assert_eq!(owned.project(&live), expected);
    }

    #[test]
    fn an_empty_set_owns_nothing() {
        assert_eq!(FieldSet::default().project(&json!({"a": 1})), json!({}));
    }

    #[test]
    fn within_drops_defaults_and_matches_a_port_without_protocol() {
        let (tcp, udp) =
            ("k:{\"port\":53,\"protocol\":\"TCP\"}", "k:{\"port\":53,\"protocol\":\"UDP\"}");
        let port = json!({".": {}, "f:port": {}, "f:protocol": {}});
        let owned = set(json!({"f:type": {}, "f:ports": {tcp: port, udp: port}}));
        let kept = owned.within(&json!({"ports": [{"port": 53}]}));
        assert_eq!(kept.into_json(), json!({"f:ports": {tcp: {".": {}, "f:port": {}}}}));
    }

    #[test]
    fn unites_the_chosen_entries() {
        let object = json!({"metadata": {"managedFields": [
            {"manager": "us", "operation": "Apply", "fieldsV1": {"f:data": {"f:a": {}}}},
            {"manager": "us", "operation": "Update", "fieldsV1": {"f:data": {"f:b": {}}}},
            {"manager": "them", "operation": "Update", "fieldsV1": {"f:data": {"f:c": {}}}},
        ]}});
        let ours = FieldSet::of(&object, |entry| entry.manager == "us");
        assert_eq!(ours.into_json(), json!({"f:data": {"f:a": {}, "f:b": {}}}));
    }
}
