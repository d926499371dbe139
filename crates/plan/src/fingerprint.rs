//! Short stand-ins for values, so that the values need not be kept.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::LazyLock;

use serde_json::Value;

/// A secret of this process, so that nobody can craft a collision or test a guess at a Secret.
static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// A keyed hash. It means nothing outside this process and is never stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Fingerprint(u64);

impl Fingerprint {
    /// The fingerprint of any hashable value.
    pub fn of(value: &impl Hash) -> Self {
        Self(KEY.hash_one(value))
    }

    /// The fingerprint of a JSON value, whatever the order of its keys.
    pub fn of_json(value: &Value) -> Self {
        Self::of(value)
    }
}
