//! Keeps the last answer to each question, within bounds on memory and disk.

use std::any::{Any, TypeId};
use std::path::Path;
use std::sync::Arc;

use bulkhead_fair::Priority;
use hashlink::LruCache;
use parking_lot::Mutex;

use super::Asker;
use super::client::Client;
use crate::flight::{Flights, Role};
use crate::remote::Remote;
use crate::{FetchError, Freshness, SourceError, blocking};

const MAX_ANSWERS: usize = 8192;
const MAX_MEMORY_BYTES: usize = 64 << 20;

/// An answer that is worth keeping.
pub(super) trait Kept: Any + Send + Sync {
    /// About how much memory it takes.
    fn memory(&self) -> usize;

    /// The file that it keeps, and its size.
    fn file(&self) -> Option<(&Path, u64)> {
        None
    }

    /// Whether a revision may now mean something else than it did with `before`.
    fn has_moved(&self, _before: &Self) -> bool
    where
        Self: Sized,
    {
        false
    }
}

pub(super) struct Memo(Mutex<LruCache<Question, Arc<Slot>>>);

type Question = (Remote, TypeId, String);

struct Slot {
    flights: Flights<()>,
    answer: Mutex<Option<Arc<dyn Kept>>>,
}

impl Slot {
    fn get<T: Kept>(&self) -> Option<Arc<T>> {
        let answer: Arc<dyn Any + Send + Sync> = self.answer.lock().clone()?;
        answer.downcast().ok()
    }

    fn size(&self) -> (usize, u64) {
        let size = |it: &Arc<dyn Kept>| (it.memory(), it.file().map_or(0, |(_, bytes)| bytes));
        self.answer.lock().as_ref().map_or((0, 0), size)
    }

    fn has_lost_its_file(&self) -> bool {
        let answer = self.answer.lock();
        let file = answer.as_ref().and_then(|answer| answer.file());
        file.is_some_and(|(path, bytes)| !path.metadata().is_ok_and(|it| it.len() == bytes))
    }
}

impl Memo {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(MAX_ANSWERS)))
    }

    fn slot(&self, question: Question) -> Arc<Slot> {
        let mut slots = self.0.lock();
        slots.get(&question).cloned().unwrap_or_else(|| {
            let slot = Arc::new(Slot { flights: Flights::new(), answer: Mutex::new(None) });
            slots.insert(question, slot.clone());
            slot
        })
    }

    pub fn forget(&self, is_meant: impl Fn(&Remote) -> bool) {
        self.0.lock().retain(|(remote, ..), _| !is_meant(remote));
    }

    pub fn forget_lost_files(&self) {
        self.0.lock().retain(|_, slot| !slot.has_lost_its_file());
    }

    /// Drops the answers that were used longest ago until the rest fit.
    fn trim(&self, max_disk: u64) {
        let mut slots = self.0.lock();
        let sizes = slots.iter().map(|(_, slot)| slot.size());
        let (mut memory, mut disk) = sizes.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        while (memory > MAX_MEMORY_BYTES || disk > max_disk) && slots.len() > 1 {
            let (freed_memory, freed_disk) = slots.remove_lru().map_or((0, 0), |(_, it)| it.size());
            (memory, disk) = (memory.saturating_sub(freed_memory), disk.saturating_sub(freed_disk));
        }
    }
}

impl Asker<'_> {
    /// A recent enough answer of type `T` about `subject`. If there is none, one caller runs `ask`
    /// for all, on a blocking thread, and hands it the answer before.
    pub(super) async fn recall<T: Kept>(
        self,
        subject: &str,
        freshness: Freshness,
        ask: impl FnOnce(&Client, Option<Arc<T>>) -> Result<Arc<T>, FetchError> + Send + 'static,
    ) -> Result<Arc<T>, SourceError> {
        let question = (self.remote.clone(), TypeId::of::<T>(), subject.to_owned());
        let slot = self.shared.memo.slot(question);
        let permit = || self.shared.requests.take(self.tenant, Priority::Normal);
        match slot.flights.join(&(), freshness, permit).await {
            Role::Follow(outcome) => outcome?,
            Role::Lead(lead, permit) => {
                let (slot, client) = (slot.clone(), Client::new(self));
                // Others wait for this answer, and a blocking task goes on when its caller leaves.
                blocking(move || {
                    let (_permit, before) = (permit, slot.get::<T>());
                    let answer = ask(&client, before.clone());
                    let answer = answer.map_err(|cause| client.remote.error(cause));
                    if let Ok(answer) = &answer {
                        *slot.answer.lock() = Some(answer.clone());
                        client.shared.memo.trim(client.limits.cache_bytes);
                    }
                    lead.finish((), answer.clone().map(drop));
                    let answer = answer?;
                    if before.is_some_and(|it| !Arc::ptr_eq(&it, &answer) && answer.has_moved(&it))
                    {
                        let _ = client.shared.changes.send(client.remote.key.clone());
                    }
                    Ok::<_, SourceError>(())
                })
                .await?;
            }
        }
        Ok(slot.get().expect("a success leaves its answer"))
    }
}
