//! Reads payloads within limits on the size of one, the memory of all, and time.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use http_body_util::BodyExt;
use parking_lot::Mutex;

use super::Refusal;

pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// What a request may hold without counting, so that large payloads cannot crowd out usual ones.
const ALLOWANCE: usize = 128 << 10;

/// The bytes that all payloads hold beyond their allowance.
#[derive(Clone, Default)]
pub(super) struct Memory(Arc<Mutex<usize>>);

/// It counts against its [`Memory`] until it is dropped.
pub(super) struct Payload {
    bytes: Vec<u8>,
    charged: usize,
    memory: Memory,
}

impl Memory {
    /// `limit` is for this payload, and also for all of them together.
    pub async fn read(&self, mut body: Body, limit: usize) -> Result<Payload, Refusal> {
        if body.size_hint().lower() > limit as u64 {
            return Err(Refusal::TooLarge(limit));
        }
        // Memory is taken as bytes arrive, since a declared length costs the sender nothing.
        let mut payload = Payload { bytes: Vec::new(), charged: 0, memory: self.clone() };
        let whole = async {
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|_| Refusal::Incomplete)?;
                payload.append(&frame.into_data().unwrap_or_default(), limit)?;
            }
            Ok(payload)
        };
        tokio::time::timeout(PATIENCE, whole).await.map_err(|_| Refusal::Incomplete)?
    }
}

impl Payload {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn append(&mut self, more: &[u8], limit: usize) -> Result<(), Refusal> {
        let length = self.bytes.len() + more.len();
        if length > limit {
            return Err(Refusal::TooLarge(limit));
        }
        if length > self.bytes.capacity() {
            let capacity = length.next_power_of_two().min(limit);
            self.charge(capacity.saturating_sub(ALLOWANCE), limit)?;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    fn charge(&mut self, bytes: usize, limit: usize) -> Result<(), Refusal> {
        let mut used = self.memory.0.lock();
        let total = *used - self.charged + bytes;
        if bytes > 0 && total > limit {
            return Err(Refusal::Busy);
        }
        (*used, self.charged) = (total, bytes);
        Ok(())
    }
}

impl Drop for Payload {
    fn drop(&mut self) {
        *self.memory.0.lock() -= self.charged;
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;

    const LIMIT: usize = 1 << 20;

    /// A body that does not declare its length.
    fn chunked(length: usize) -> Body {
        let bytes = vec![b' '; length];
        let chunks: Vec<_> =
            bytes.chunks(1000).map(|it| Ok::<_, Infallible>(it.to_vec())).collect();
        Body::from_stream(futures::stream::iter(chunks))
    }

    #[tokio::test]
    async fn the_limit_holds_with_and_without_a_declared_length() {
        let memory = Memory::default();
        for body in [chunked, |length| Body::from(vec![b' '; length])] {
            assert_eq!(memory.read(body(LIMIT), LIMIT).await.unwrap().bytes().len(), LIMIT);
            let refusal = memory.read(body(LIMIT + 1), LIMIT).await.err();
            assert_eq!(refusal, Some(Refusal::TooLarge(LIMIT)));
        }
    }

    #[tokio::test]
    async fn large_payloads_share_the_limit_and_small_ones_always_pass() {
        let memory = Memory::default();
        let held = memory.read(chunked(LIMIT), LIMIT).await.unwrap();
        assert_eq!(memory.read(chunked(LIMIT / 2), LIMIT).await.err(), Some(Refusal::Busy));
        assert!(memory.read(chunked(ALLOWANCE), LIMIT).await.is_ok());
        drop(held);
        assert_eq!(*memory.0.lock(), 0);
    }
}
