//! Lets many callers share few requests to one remote.

use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hashlink::LruCache;
use tokio::sync::watch;

use crate::{FetchError, SourceError};

/// How long a failure answers for the remote.
pub(crate) const FAILURE_LIFETIME: Duration = Duration::from_secs(5);
const MAX_QUESTIONS: usize = 1024;

/// How recent an answer from a remote must be. The stricter demand is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Freshness {
    /// The last answer will do. The remote is asked only if there is none.
    Cached,
    /// The remote must have been asked at this moment or later.
    After(Instant),
}

impl Freshness {
    /// An answer will do until it is this old.
    pub(crate) fn within(age: Duration) -> Self {
        Instant::now().checked_sub(age).map_or(Self::Cached, Self::After)
    }

    /// For asking again about a version that may have been published since the last answer.
    pub(crate) fn after_a_miss() -> Self {
        Self::within(FAILURE_LIFETIME)
    }
}

type Outcome = Result<(), SourceError>;

/// The last outcome of each question `Q`. One request is under way at a time.
pub(crate) struct Flights<Q>(Arc<watch::Sender<State<Q>>>);

struct State<Q> {
    is_busy: bool,
    answers: LruCache<Q, Answer>,
}

struct Answer {
    asked: Instant,
    answered: Instant,
    outcome: Outcome,
}

/// What a caller is to do.
pub(crate) enum Role<Q, P> {
    /// Take the outcome of another's request.
    Follow(Outcome),
    /// Make the request, with this permit.
    Lead(Lead<Q>, P),
}

/// The right to make the one request, until it is dropped.
pub(crate) struct Lead<Q> {
    state: Arc<watch::Sender<State<Q>>>,
    asked: Instant,
}

impl<Q: Eq + Hash> Flights<Q> {
    pub fn new() -> Self {
        let state = State { is_busy: false, answers: LruCache::new(MAX_QUESTIONS) };
        Self(Arc::new(watch::Sender::new(state)))
    }

    /// Waits for a good enough answer or for the lead. Each caller queues for a permit of its own,
    /// so a tenant that has used up its permits holds up no other tenant of the same remote.
    pub async fn join<P, F: Future<Output = P>>(
        &self,
        question: &Q,
        freshness: Freshness,
        permit: impl Fn() -> F,
    ) -> Role<Q, P> {
        let mut changes = self.0.subscribe();
        loop {
            let is_busy = {
                let state = changes.borrow_and_update();
                if let Some(outcome) = state.outcome(question, freshness) {
                    return Role::Follow(outcome);
                }
                state.is_busy
            };
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                permit = permit(), if !is_busy => {
                    let claim = |state: &mut State<Q>| {
                        state.outcome(question, freshness).is_none()
                            && !std::mem::replace(&mut state.is_busy, true)
                    };
                    if self.0.send_if_modified(claim) {
                        let lead = Lead { state: self.0.clone(), asked: Instant::now() };
                        return Role::Lead(lead, permit);
                    }
                }
            }
        }
    }

    /// Drops every answer.
    pub fn forget(&self) {
        self.0.send_modify(|state| state.answers.clear());
    }
}

impl<Q: Eq + Hash> State<Q> {
    fn outcome(&self, question: &Q, freshness: Freshness) -> Option<Outcome> {
        let answer = self.answers.peek(question)?;
        let is_recent = match freshness {
            Freshness::Cached => true,
            Freshness::After(moment) => answer.asked >= moment,
        };
        let is_alive = answer.outcome.is_ok() || answer.answered.elapsed() < FAILURE_LIFETIME;
        (is_recent && is_alive).then(|| answer.outcome.clone())
    }
}

impl<Q: Eq + Hash> Lead<Q> {
    pub fn finish(self, question: Q, outcome: Outcome) {
        let answered = Instant::now();
        // The remote was silent until just now, so those who came meanwhile need not wait again.
        let asked = match outcome {
            Err(SourceError::Fetch { cause: FetchError::TimedOut(_), .. }) => answered,
            _ => self.asked,
        };
        self.state.send_modify(|state| {
            state.answers.insert(question, Answer { asked, answered, outcome });
        });
    }
}

impl<Q> Drop for Lead<Q> {
    fn drop(&mut self) {
        self.state.send_modify(|state| state.is_busy = false);
    }
}
