//! The task of one app: it makes a pass whenever its bell rings or a timer is due.

use std::hash::{BuildHasher, RandomState};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_api::{IgnoreDifferences, NamespaceMetadata, Operation};
use bulkhead_ignore::Rules;
use bulkhead_plan::auto::{Attempt, HealBudget};
use bulkhead_plan::report::Problem;
use futures::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::Shared;
use crate::directory::{Slot, Standing};
use crate::objects::Learned;
use crate::target::Target;
use crate::world::{Rulebook, Timing};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(120);
/// A timer for a time of day is checked this often, since the clock can be set.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// What a worker keeps between passes. Losing it costs requests, never correctness.
#[derive(Default)]
pub(crate) struct Memory {
    uid: String,
    /// From the last render that worked.
    pub current: Option<Target>,
    /// Why the last render did not work.
    pub error: Option<String>,
    /// When a render that failed for a passing reason is tried again.
    pub retry_at: Option<Instant>,
    /// What the running operation syncs to.
    pub pinned: Option<Target>,
    /// What was last published, and the world's epoch then.
    pub standing: Option<(Arc<Standing>, u64)>,
    pub rules: Option<CompiledRules>,
    pub learned: Arc<Mutex<Learned>>,
    /// When the running operation first passed the sync windows.
    pub begun: Option<Box<(Timestamp, Operation)>>,
    /// What the last sync gave the destination namespace.
    pub namespace_metadata: Option<NamespaceMetadata>,
    pub attempt: Attempt,
    pub failure_may_pass: bool,
    /// Counts the occasions on which a failed sync deserves another try.
    pub fresh_starts: u64,
    pub heals: HealBudget,
    pub orphans: Option<Problem>,
    pub next_poll: Option<Instant>,
    alarm: Option<Instant>,
    /// How many passes in a row met trouble.
    troubles: u32,
    is_troubled: bool,
}

/// An app's `ignoreDifferences`, and what they were compiled from.
pub(crate) struct CompiledRules {
    pub rulebook: Arc<Rulebook>,
    pub entries: Vec<IgnoreDifferences>,
    pub rules: Result<Arc<Rules>, String>,
}

impl Memory {
    pub fn wake_after(&mut self, wait: Duration) {
        let at = Instant::now() + wait;
        self.alarm = Some(self.alarm.map_or(at, |alarm| alarm.min(at)));
    }

    pub fn wake_at(&mut self, time: Timestamp) {
        let wait = Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default();
        self.wake_after(wait.min(LONGEST_SLEEP) + Duration::from_millis(1));
    }

    /// Asks for another pass, later with each troubled pass in a row. Returns the wait.
    pub fn back_off(&mut self) -> Duration {
        let wait = (FIRST_BACKOFF * 2_u32.pow(self.troubles.min(10))).min(LONGEST_BACKOFF);
        self.is_troubled = true;
        self.wake_after(wait);
        wait
    }

    /// Forgets all about an app that is not admitted.
    pub fn set_aside(&mut self) {
        *self = Self {
            uid: std::mem::take(&mut self.uid),
            troubles: self.troubles,
            attempt: self.attempt,
            ..Self::default()
        };
    }

    pub fn schedule_poll(&mut self, timing: Timing) {
        let jitter = timing
            .jitter
            .mul_f64(f64::from(RandomState::new().hash_one(0) as u16) / f64::from(u16::MAX));
        self.next_poll =
            Instant::now().checked_add(timing.poll + jitter).filter(|_| !timing.poll.is_zero());
    }
}

pub(crate) async fn run(shared: Arc<Shared>, slot: Arc<Slot>) {
    let mut memory = Memory::default();
    loop {
        let mut inbox = slot.read();
        if inbox.is_gone {
            return;
        }
        if memory.uid != inbox.app.metadata.uid {
            memory = Memory { uid: inbox.app.metadata.uid.clone(), ..Memory::default() };
        }
        inbox.is_rung |= memory.alarm.is_some();
        (memory.alarm, memory.is_troubled) = (None, false);
        let pass = AssertUnwindSafe(Box::pin(crate::pass::run(&shared, &slot, inbox, &mut memory)));
        match pass.catch_unwind().await {
            Ok(Ok(())) => {}
            Ok(Err(error)) if error.is_not_found() => {}
            Ok(Err(error)) => {
                tracing::warn!(app = %slot.id, %error, "cannot write the Application");
                memory.back_off();
            }
            Err(_) => {
                tracing::error!(app = %slot.id, "a pass panicked; this is a bug in Bulkhead");
                memory = Memory::default();
                memory.wake_after(LONGEST_BACKOFF);
            }
        }
        memory.troubles = if memory.is_troubled { memory.troubles + 1 } else { 0 };
        match [memory.alarm, memory.next_poll, memory.retry_at].into_iter().flatten().min() {
            Some(at) => drop(tokio::time::timeout_at(at.into(), slot.bell.notified()).await),
            None => slot.bell.notified().await,
        }
    }
}
