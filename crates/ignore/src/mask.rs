//! The ignored places of one object, as a tree.

use std::collections::BTreeMap;

use serde_json::Value;

/// One step from a value to a part of it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step<'a> {
    Field(&'a str),
    Item(usize),
}

/// All rules mark one mask before anything is removed, so their order does not matter.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mask {
    /// Whether all of the value here is ignored.
    pub whole: bool,
    pub fields: BTreeMap<String, Mask>,
    pub items: BTreeMap<usize, Mask>,
}

/// The mask of a value in which nothing is ignored.
pub(crate) static NOTHING: Mask =
    Mask { whole: false, fields: BTreeMap::new(), items: BTreeMap::new() };

impl Mask {
    /// The mask at the end of `path`, which is made if need be.
    pub fn at<'a>(&mut self, path: impl IntoIterator<Item = Step<'a>>) -> &mut Self {
        path.into_iter().fold(self, |mask, step| match step {
            Step::Field(name) => mask.fields.entry(name.to_owned()).or_default(),
            Step::Item(index) => mask.items.entry(index).or_default(),
        })
    }

    /// How many steps of `path` lead to masks that exist.
    pub fn known_depth(&self, path: &[Step]) -> usize {
        let masks = path.iter().scan(self, |mask, step| {
            *mask = match step {
                Step::Field(name) => mask.fields.get(*name),
                Step::Item(index) => mask.items.get(index),
            }?;
            Some(())
        });
        masks.count()
    }

    pub fn field(&self, name: &str) -> &Self {
        self.fields.get(name).unwrap_or(&NOTHING)
    }

    pub fn item(&self, index: usize) -> &Self {
        self.items.get(&index).unwrap_or(&NOTHING)
    }

    /// Makes what is ignored in the map `from` ignored in the map `to` as well.
    pub fn extend_to(&mut self, from: &str, to: &str) {
        let Some(from) = self.fields.remove(from) else { return };
        let to = self.at([Step::Field(to)]);
        to.whole |= from.whole;
        to.fields.extend(from.fields.into_iter().filter(|(_, mask)| mask.whole));
    }

    /// Removes the ignored parts. A field on the way to them that is left empty goes too, since
    /// the other side may lack it altogether.
    pub fn strip(&self, value: &mut Value) {
        match value {
            Value::Object(map) if self.whole => map.clear(),
            _ if self.whole => *value = Value::Null,
            Value::Object(map) => {
                for (name, mask) in &self.fields {
                    let Some(field) = map.get_mut(name) else { continue };
                    mask.strip(field);
                    if is_empty(field) {
                        map.remove(name);
                    }
                }
            }
            Value::Array(list) => {
                let mut masks = (0..).map(|index| self.item(index));
                list.retain_mut(|item| {
                    masks.next().filter(|mask| !mask.whole).map(|mask| mask.strip(item)).is_some()
                });
            }
            _ => {}
        }
    }
}

pub(crate) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Object(map) => map.is_empty(),
        Value::Array(list) => list.is_empty(),
        _ => false,
    }
}

/// The position that `index` names in a list of `length` items. A negative one counts from the end.
pub(crate) fn position(index: i64, length: usize) -> Option<usize> {
    let distance = usize::try_from(index.unsigned_abs()).ok()?;
    if index < 0 { length.checked_sub(distance) } else { Some(distance) }
}
