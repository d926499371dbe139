//! Finds the live item that each declared item of a list stands for.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;

use crate::mask::Mask;

/// One side's list, and what is ignored in it.
#[derive(Clone, Copy)]
pub(crate) struct List<'a> {
    pub items: &'a [Value],
    pub mask: &'a Mask,
}

/// For each item of `desired`, the position of its partner in `live`.
pub(crate) fn pair(desired: List, live: List, merge_keys: Vec<String>) -> Vec<Option<usize>> {
    let keys = if merge_keys.is_empty() { vec!["name".to_owned()] } else { merge_keys };
    if let (Some(desired), Some(live)) = (desired.names(&keys), live.names(&keys)) {
        return pair_equal(desired, live);
    }
    let mut partners = pair_equal(desired.contents(), live.contents());
    let mut taken = vec![false; live.items.len()];
    partners.iter().flatten().for_each(|&index| taken[index] = true);
    let single_desired = desired.singles(|index| partners[index].is_some());
    let single_live = live.singles(|index| taken[index]);
    // As many left on each side means that they were edited. Otherwise there is no telling.
    if single_desired.len() == single_live.len() {
        for (desired, live) in single_desired.into_iter().zip(single_live) {
            partners[desired] = Some(live);
        }
    }
    partners
}

/// Pairs equal texts, and repeats of one in their order.
fn pair_equal(desired: Vec<String>, live: Vec<String>) -> Vec<Option<usize>> {
    let mut positions: HashMap<_, VecDeque<_>> = HashMap::new();
    for (index, text) in live.into_iter().enumerate() {
        positions.entry(text).or_default().push_back(index);
    }
    desired.iter().map(|text| positions.get_mut(text)?.pop_front()).collect()
}

impl List<'_> {
    /// Each item's values of `keys`, unless one is missing or ignored.
    fn names(self, keys: &[String]) -> Option<Vec<String>> {
        let name = |(index, item): (usize, &Value)| {
            let part = |key: &String| match item.get(key) {
                _ if self.mask.item(index).field(key).whole => None,
                Some(value) => Some(format!("{value},")),
                None => (key == "protocol").then(|| "\"TCP\",".to_owned()),
            };
            keys.iter().map(part).collect::<Option<String>>()
        };
        self.items.iter().enumerate().map(name).collect()
    }

    /// Each item without its ignored parts.
    fn contents(self) -> Vec<String> {
        let content = |(index, item): (usize, &Value)| {
            let (mask, mut item) = (self.mask.item(index), item.clone());
            mask.strip(&mut item);
            item.sort_all_objects();
            if mask.whole { String::new() } else { item.to_string() }
        };
        self.items.iter().enumerate().map(content).collect()
    }

    /// The positions of the items that have no partner and are not ignored as a whole.
    fn singles(self, is_paired: impl Fn(usize) -> bool) -> Vec<usize> {
        let is_single = |&index: &usize| !is_paired(index) && !self.mask.item(index).whole;
        (0..self.items.len()).filter(is_single).collect()
    }
}
