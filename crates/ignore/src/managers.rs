//! The fields that trusted managers own.

use std::collections::HashMap;

use bulkhead_fields::{FieldSet, Node};
use serde_json::Value;

use crate::mask::{Mask, Step};

/// Marks the fields of `object` that one of `managers` owns in `live`.
pub(crate) fn mark(managers: &[&str], live: &Value, object: &Value, mask: &mut Mask) {
    let trusted = FieldSet::of(live, |entry| managers.contains(&entry.manager));
    if !trusted.root().is_leaf() {
        let everyone = FieldSet::of(live, |_| true);
        Owners { trusted: trusted.root(), everyone: everyone.root(), live }.mark(object, mask);
    }
}

/// Who owns what of one live value.
struct Owners<'a> {
    trusted: Node<'a>,
    everyone: Node<'a>,
    live: &'a Value,
}

impl Owners<'_> {
    fn mark(&self, value: &Value, mask: &mut Mask) {
        if self.trusted.is_leaf() {
            // Whoever wrote `resources: {}` owns that map, but not what others put into it.
            let is_empty_map = self.live.as_object().is_some_and(serde_json::Map::is_empty);
            mask.whole |= self.everyone.is_leaf() && !is_empty_map;
        } else if let (Value::Array(list), Value::Array(live)) = (value, self.live) {
            let everyone = self.everyone.items(live).into_iter();
            let everyone: HashMap<_, _> = everyone.map(|item| (item.member, item)).collect();
            let keys = self.everyone.merge_keys();
            for item in self.trusted.items(list) {
                let Some(theirs) = everyone.get(item.member) else { continue };
                let owners =
                    Owners { trusted: item.node, everyone: theirs.node, live: &live[theirs.index] };
                let mask = mask.at([Step::Item(item.index)]);
                owners.mark(&list[item.index], mask);
                // Each manager of an item owns its merge keys, which only say which item it is.
                mask.fields.retain(|name, _| !keys.contains(name));
            }
        } else {
            let everyone: HashMap<_, _> = self.everyone.fields().collect();
            for (name, trusted) in self.trusted.fields() {
                if let (Some(&everyone), Some(live)) = (everyone.get(name), self.live.get(name))
                    && let Some(value) = value.get(name)
                {
                    Owners { trusted, everyone, live }.mark(value, mask.at([Step::Field(name)]));
                }
            }
        }
    }
}
