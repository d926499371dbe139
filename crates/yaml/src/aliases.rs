//! Bounds what aliases may copy.

use std::collections::HashMap;

use granit_parser::Event;

use crate::{Cause, MAX_ALIAS_BYTES, MAX_ALIAS_NODES};

/// How much a node holds, with its aliases expanded.
#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub nodes: usize,
    pub bytes: usize,
    /// The levels of mappings and lists; 0 for a scalar.
    pub height: usize,
}

impl Size {
    pub fn add_child(&mut self, child: Self) {
        self.nodes += child.nodes;
        self.bytes += child.bytes;
        self.height = self.height.max(child.height + 1);
    }
}

/// What the aliases of a whole stream have been granted so far.
#[derive(Default)]
pub(crate) struct Budget {
    nodes: usize,
    bytes: usize,
}

impl Budget {
    /// Pays for all copies of an anchored node, before the first is made.
    pub fn reserve(&mut self, size: Size, copies: usize) -> Result<(), Cause> {
        self.nodes = self.nodes.saturating_add(size.nodes.saturating_mul(copies));
        self.bytes = self.bytes.saturating_add(size.bytes.saturating_mul(copies));
        let within = self.nodes <= MAX_ALIAS_NODES && self.bytes <= MAX_ALIAS_BYTES;
        within.then_some(()).ok_or(Cause::TooManyAliases)
    }
}

/// kubectl's own rule: of a document of some size, at most 99% may be copies.
#[derive(Default)]
pub(crate) struct Share {
    pub written: usize,
    copied: usize,
}

impl Share {
    pub fn copy(&mut self, size: Size) -> Result<(), Cause> {
        self.copied += size.nodes;
        let total = self.written + self.copied;
        (total <= 1000 || self.copied * 100 <= total * 99)
            .then_some(())
            .ok_or(Cause::TooManyAliases)
    }
}

/// How many aliases refer to each anchor.
pub(crate) fn count_uses<'a>(events: impl Iterator<Item = Event<'a>>) -> HashMap<usize, usize> {
    let mut uses = HashMap::new();
    for anchor in events.filter_map(|event| event.alias_id()) {
        *uses.entry(anchor).or_default() += 1;
    }
    uses
}
