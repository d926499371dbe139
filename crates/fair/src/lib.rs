//! A semaphore that is fair between tenants.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// Orders the waiters of one tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Someone waits for it.
    Urgent,
    /// It may change the cluster.
    Normal,
    /// It only brings a report up to date.
    Background,
}

/// Hands out a bounded number of turns, each to the waiting tenant that holds the fewest.
#[derive(Clone, Debug)]
pub struct Turns(Arc<Mutex<State>>);

/// The right to work, until it is dropped.
#[derive(Debug)]
pub struct Turn {
    /// `None` once the turn was taken back from a waiter that had left.
    turns: Option<Turns>,
    tenant: String,
}

#[derive(Debug)]
struct State {
    shared: usize,
    ceiling: usize,
    held: usize,
    clock: u64,
    tenants: HashMap<String, Tenant>,
}

#[derive(Debug, Default)]
struct Tenant {
    held: usize,
    last_served: u64,
    waiting: [VecDeque<oneshot::Sender<Turn>>; 3],
}

impl Tenant {
    fn next_priority(&self) -> Option<usize> {
        self.waiting.iter().position(|queue| !queue.is_empty())
    }
}

impl Turns {
    /// Tenants share `shared` turns. One that holds none gets one even when those are all taken,
    /// up to `ceiling` in total, so that others' stuck work cannot hold it up.
    pub fn new(shared: usize, ceiling: usize) -> Self {
        let tenants = HashMap::new();
        Self(Arc::new(Mutex::new(State { shared, ceiling, held: 0, clock: 0, tenants })))
    }

    /// Waits for a turn. Dropping the future gives up the place in the queue.
    pub async fn take(&self, tenant: &str, priority: Priority) -> Turn {
        let (sender, receiver) = oneshot::channel();
        {
            let mut state = self.0.lock();
            let tenant = state.tenants.entry(tenant.to_owned()).or_default();
            tenant.waiting[priority as usize].push_back(sender);
            self.serve(&mut state);
        }
        receiver.await.expect("a waiter leaves the queue only with a turn")
    }

    fn serve(&self, state: &mut State) {
        while state.held < state.ceiling {
            let spare = state.held < state.shared;
            let next = state
                .tenants
                .iter_mut()
                .filter(|(_, tenant)| spare || tenant.held == 0)
                .filter_map(|(name, tenant)| Some((tenant.next_priority()?, name, tenant)))
                .min_by_key(|(priority, _, tenant)| (tenant.held, *priority, tenant.last_served));
            let Some((priority, name, tenant)) = next else { break };
            let Some(waiter) = tenant.waiting[priority].pop_front() else { break };
            match waiter.send(Turn { turns: Some(self.clone()), tenant: name.clone() }) {
                Ok(()) => {
                    state.clock += 1;
                    state.held += 1;
                    tenant.held += 1;
                    tenant.last_served = state.clock;
                }
                Err(mut unwanted) => unwanted.turns = None,
            }
        }
        state.tenants.retain(|_, tenant| tenant.held > 0 || tenant.next_priority().is_some());
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Some(turns) = self.turns.take() else { return };
        let mut state = turns.0.lock();
        state.held -= 1;
        if let Some(tenant) = state.tenants.get_mut(&self.tenant) {
            tenant.held -= 1;
        }
        turns.serve(&mut state);
    }
}

#[cfg(test)]
mod tests {
    use futures::{FutureExt, poll};

    use super::Priority::{Background, Normal, Urgent};
    use super::*;

    #[tokio::test]
    async fn a_newcomer_passes_a_busy_tenants_backlog() {
        let turns = Turns::new(2, 2);
        let (first, _second) = (turns.take("busy", Normal).await, turns.take("busy", Normal).await);
        let mut backlog = turns.take("busy", Urgent).boxed();
        let mut newcomer = turns.take("quiet", Normal).boxed();
        assert!(poll!(&mut backlog).is_pending() && poll!(&mut newcomer).is_pending());
        drop(first);
        assert!(poll!(&mut backlog).is_pending());
        assert!(poll!(&mut newcomer).is_ready());
    }

    #[tokio::test]
    async fn stuck_work_leaves_each_other_tenant_one_turn_up_to_the_ceiling() {
        let turns = Turns::new(1, 2);
        let _stuck = turns.take("a", Normal).await;
        assert!(turns.take("a", Normal).now_or_never().is_none());
        let other = turns.take("b", Normal).now_or_never();
        assert!(other.is_some());
        assert!(turns.take("c", Normal).now_or_never().is_none());
    }

    #[tokio::test]
    async fn urgent_work_goes_first_and_a_waiter_that_left_costs_no_turn() {
        let turns = Turns::new(1, 1);
        let held = turns.take("a", Normal).await;
        assert!(turns.take("a", Urgent).now_or_never().is_none());
        let mut background = turns.take("a", Background).boxed();
        let mut urgent = turns.take("a", Urgent).boxed();
        assert!(poll!(&mut background).is_pending() && poll!(&mut urgent).is_pending());
        drop(held);
        assert!(poll!(&mut background).is_pending());
        drop(urgent.await);
        assert!(poll!(&mut background).is_ready());
    }
}
