//! Gives the ignored fields of a manifest their live values.

use std::collections::{BTreeSet, HashMap};

use bulkhead_fields::Node;
use serde_json::{Map, Value};

use crate::mask::{Mask, is_empty};
use crate::pairing::{List, pair};

/// One place in the live object.
#[derive(Clone, Copy)]
pub(crate) struct Live<'a> {
    /// Null if there is none.
    pub value: &'a Value,
    pub mask: &'a Mask,
    /// What `managedFields` says of it, which is how merge keys are known without a schema.
    pub managed: Option<Node<'a>>,
}

/// A place that either side's mask marks takes the live value. Null stands for absent.
pub(crate) fn keep(desired: &mut Value, mask: &Mask, live: Live) {
    if mask.whole || live.mask.whole {
        desired.clone_from(live.value);
        return;
    }
    match (&mut *desired, live.value) {
        (Value::Object(map), _) => keep_fields(map, mask, live),
        (Value::Array(list), _) => keep_items(list, mask, live),
        (Value::Null, Value::Object(_) | Value::Array(_)) => {
            let mut made = if live.value.is_array() {
                Vec::<Value>::new().into()
            } else {
                Value::Object(Map::new())
            };
            keep(&mut made, mask, live);
            if !is_empty(&made) {
                *desired = made;
            }
        }
        _ => {}
    }
}

fn keep_fields(desired: &mut Map<String, Value>, mask: &Mask, live: Live) {
    let managed: HashMap<_, _> = live.managed.into_iter().flat_map(Node::fields).collect();
    for name in mask.fields.keys().chain(live.mask.fields.keys()).collect::<BTreeSet<_>>() {
        let live = Live {
            value: &live.value[name],
            mask: live.mask.field(name),
            managed: managed.get(name.as_str()).copied(),
        };
        let was_null = desired.get(name).is_some_and(Value::is_null);
        let field = desired.entry(name).or_insert(Value::Null);
        keep(field, mask.field(name), live);
        if field.is_null() && !was_null {
            desired.remove(name);
        }
    }
}

fn keep_items(desired: &mut Vec<Value>, mask: &Mask, live: Live) {
    if mask.items.is_empty() && live.mask.items.is_empty() {
        return;
    }
    let items = live.value.as_array().map_or(&[][..], Vec::as_slice);
    let managed = live.managed.into_iter().flat_map(|node| node.items(items));
    let managed: HashMap<_, _> = managed.map(|item| (item.index, item.node)).collect();
    let keys = live.managed.map(Node::merge_keys).unwrap_or_default();
    let partners = pair(List { items: desired, mask }, List { items, mask: live.mask }, keys);
    let paired: BTreeSet<usize> = partners.iter().flatten().copied().collect();
    // Ignored items that only the live list has stay behind the item that they follow there.
    let only_live_from = |start: usize| {
        let run = (start..items.len()).take_while(|index| !paired.contains(index));
        run.filter(|&index| live.mask.item(index).whole).map(|index| items[index].clone())
    };
    let declared = std::mem::replace(desired, only_live_from(0).collect());
    for (index, (mut item, partner)) in declared.into_iter().zip(partners).enumerate() {
        match partner {
            Some(partner) => {
                let managed = managed.get(&partner).copied();
                let live = Live { value: &items[partner], mask: live.mask.item(partner), managed };
                keep(&mut item, mask.item(index), live);
                desired.push(item);
                desired.extend(only_live_from(partner + 1));
            }
            None if mask.item(index).whole => {}
            // A new item has no live values yet, like a new object.
            None => desired.push(item),
        }
    }
}
