//! Names a render by what went into it.

use std::fmt;

use sha2::{Digest, Sha256};

/// Equal keys mean equal manifests. It is derived from files that may hold Secrets, so it stays
/// in memory: it has no text form.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ContentKey([u8; 32]);

impl fmt::Debug for ContentKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("ContentKey(..)")
    }
}

impl ContentKey {
    pub(crate) fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

/// Collects the inputs of a render.
#[derive(Default)]
pub(crate) struct KeyBuilder(Sha256);

impl KeyBuilder {
    /// The length goes in too, so that no two sequences of inputs read alike.
    pub fn add(&mut self, input: impl AsRef<[u8]>) -> &mut Self {
        let input = input.as_ref();
        self.0.update(input.len().to_le_bytes());
        self.0.update(input);
        self
    }

    /// Adds a list, and where it ends.
    pub fn add_all(&mut self, inputs: impl IntoIterator<Item: AsRef<[u8]>>) -> &mut Self {
        for input in inputs {
            self.add(input);
        }
        self.0.update(usize::MAX.to_le_bytes());
        self
    }

    pub fn finish(self) -> ContentKey {
        ContentKey(self.0.finalize().into())
    }
}
