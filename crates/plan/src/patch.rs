//! JSON merge patches (RFC 7386).

use serde_json::{Map, Value};

/// Applies `patch` to `target`.
pub fn merge(target: &mut Value, patch: &Value) {
    json_patch::merge(target, patch);
}

/// The smallest patch that turns `old` into `new`. Fields that neither has are left alone, so a
/// patch between two typed values keeps what the types do not know.
pub fn between(old: &Value, new: &Value) -> Option<Value> {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return (old != new).then(|| new.clone());
    };
    let removed =
        old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter_map(|(key, value)| {
        Some((key.clone(), between(old.get(key).unwrap_or(&Value::Null), value)?))
    });
    let patch: Map<String, Value> = removed.chain(changed).collect();
    (!patch.is_empty()).then_some(patch.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn object() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![Just(json!(1)), Just(json!("a")), Just(json!([1])), Just(json!({}))];
        let map =
            |inner| prop::collection::btree_map("[a-c]", inner, 0..3).prop_map(|map| json!(map));
        map(leaf.prop_recursive(3, 16, 3, map).boxed())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_patch_between_two_objects_leads_from_one_to_the_other(old in object(), new in object()) {
            let patch = between(&old, &new);
            prop_assert_eq!(patch.is_none(), old == new);
            let mut patched = old;
            merge(&mut patched, &patch.unwrap_or(json!({})));
            prop_assert_eq!(patched, new);
        }
    }
}
