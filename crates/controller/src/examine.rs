//! The first half of a pass: finds out what the app's sources declare now.

use std::sync::Arc;
use std::time::Instant;

use bulkhead_api::names::annotation;
use bulkhead_ignore::Rules;
use bulkhead_plan::Desired;
use bulkhead_plan::operation::{Versions, is_running};
use bulkhead_plan::report::condition;
use bulkhead_policy::Admitted;
use bulkhead_source::{Freshness, Sources};

use crate::directory::{Inbox, Standing};
use crate::target::Loader;
use crate::worker::{CompiledRules, Memory};
use crate::world::World;
use crate::{deletion, dependencies};

/// Why the sources are looked at.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Occasion {
    /// The refresh annotation is set.
    Refresh {
        hard: bool,
    },
    /// The app is new or edited, or a sync was asked for.
    Request,
    Poll,
    Retry,
    /// A repository or the world changed, which need not concern this app.
    Hint,
}

pub(crate) fn occasion(
    inbox: &Inbox,
    admitted: &Admitted,
    world: &World,
    memory: &Memory,
) -> Option<Occasion> {
    let (app, now) = (&inbox.app, Instant::now());
    if let Some(refresh) = app.metadata.annotation(annotation::REFRESH) {
        return Some(Occasion::Refresh { hard: refresh == "hard" });
    }
    let Some((last, epoch)) = &memory.standing else { return Some(Occasion::Request) };
    let running = app.status.operation_state.as_ref().filter(|state| is_running(state));
    let is_edited = last.admitted.sources() != admitted.sources()
        || last.admitted.namespace() != admitted.namespace();
    if is_edited
        || (app.operation.is_some()
            && app.operation.as_ref() != running.map(|state| &state.operation))
    {
        Some(Occasion::Request)
    } else if memory.next_poll.map_or(!world.timing.poll.is_zero(), |at| at <= now) {
        Some(Occasion::Poll)
    } else if memory.retry_at.is_some_and(|at| at <= now) {
        Some(Occasion::Retry)
    } else {
        (inbox.source_moved || *epoch != world.epoch).then_some(Occasion::Hint)
    }
}

/// Brings `memory` up to date, and returns what the other apps are to know.
pub(crate) async fn examine(
    sources: &Sources,
    world: &World,
    inbox: &Inbox,
    admitted: Admitted,
    occasion: Option<Occasion>,
    memory: &mut Memory,
) -> Standing {
    let app = &inbox.app;
    let is_leaving = app.metadata.deletion_timestamp.is_some();
    compile_rules(world, inbox, memory);
    let last = memory.standing.as_ref().map(|(standing, _)| standing.clone());
    let mut seen = last.as_ref().map(|last| (last.revisions.clone(), last.examined_at));
    if let Some(occasion) = occasion {
        forget_for(occasion, memory, world);
        if !is_leaving || deletion::has_hooks_to_run(app) {
            let loader = Loader { sources, world, admitted: &admitted };
            seen = Some((load(&loader, inbox, occasion, memory).await, Instant::now()));
        }
    }
    let (revisions, examined_at) = seen.unwrap_or_else(|| (Vec::new(), Instant::now()));
    let desired = match &memory.current {
        _ if is_leaving => Some(Arc::new(Desired::default())),
        current => current.as_ref().map(|target| target.desired.clone()),
    };
    let is_unchanged = |last: &Standing| {
        last.desired.as_ref().map(Arc::as_ptr) == desired.as_ref().map(Arc::as_ptr)
    };
    let is_broken = memory.error.is_some();
    let same = last
        .as_ref()
        .filter(|last| last.is_broken == is_broken && (is_broken || is_unchanged(last)));
    let was_broken = last.is_none()
        && is_broken
        && app.status.conditions.iter().any(|known| known.r#type == condition::COMPARISON);
    Standing {
        changed_in: match same {
            Some(last) => last.changed_in.clone(),
            None if was_broken => Vec::new(),
            None => revisions.clone(),
        },
        is_synced: same.is_some_and(|last| last.is_synced),
        is_ready: same.is_some_and(|last| last.is_ready),
        is_broken,
        admitted,
        desired,
        revisions,
        examined_at,
        is_leaving,
        depends_on: dependencies::named_by(app),
    }
}

fn forget_for(occasion: Occasion, memory: &mut Memory, world: &World) {
    if occasion != Occasion::Hint && occasion != Occasion::Retry {
        memory.schedule_poll(world.timing);
    }
    memory.retry_at = None;
    let mut learned = memory.learned.lock();
    match occasion {
        Occasion::Refresh { .. } | Occasion::Request => {
            learned.unwatched.clear();
            learned.verdicts.retain(|_, verdict| {
                verdict.is_synced() && occasion != Occasion::Refresh { hard: true }
            });
            memory.fresh_starts += 1;
        }
        Occasion::Poll => {
            learned.unwatched.retain(|_, live| live.is_none());
            memory.fresh_starts += u64::from(memory.failure_may_pass);
        }
        Occasion::Retry | Occasion::Hint => {}
    }
}

/// Returns the revisions that it saw.
async fn load(
    loader: &Loader<'_>,
    inbox: &Inbox,
    occasion: Occasion,
    memory: &mut Memory,
) -> Vec<String> {
    let now = Instant::now();
    let freshness = match occasion {
        Occasion::Refresh { .. } | Occasion::Request => Freshness::After(inbox.received_at),
        // One answer serves all the apps of a repository for a whole interval.
        Occasion::Poll => {
            Freshness::After(now.checked_sub(loader.world.timing.poll).unwrap_or(now))
        }
        Occasion::Retry => {
            Freshness::After(now.checked_sub(std::time::Duration::from_millis(400)).unwrap_or(now))
        }
        Occasion::Hint => Freshness::Cached,
    };
    let wanted = Versions::of_spec(&inbox.app.spec, Vec::new());
    match loader
        .load(
            wanted,
            freshness,
            memory.current.as_ref(),
            occasion == Occasion::Refresh { hard: true },
        )
        .await
    {
        Ok(target) => {
            let revisions = target.versions.revisions.clone();
            let is_untouched = memory.error.take().is_none()
                && memory.current.as_ref().is_some_and(|current| {
                    current.desired.fingerprint == target.desired.fingerprint
                });
            match &mut memory.current {
                // Reporting the new revision costs a write, which can wait for the next poll.
                Some(current) if is_untouched && occasion == Occasion::Hint => {
                    current.versions = std::mem::replace(current, target).versions;
                }
                current => *current = Some(target),
            }
            revisions
        }
        Err(error) => {
            memory.error = Some(error.to_string());
            if error.is_transient() {
                memory.retry_at = Some(Instant::now() + memory.back_off());
            }
            // The commit that does not render was still seen.
            let is_resolved = !error.is_transient();
            let seen = if is_resolved {
                loader.sources.resolve(loader.admitted, Freshness::Cached).await.ok()
            } else {
                None
            };
            seen.into_iter().flatten().map(|revision| revision.as_str().to_owned()).collect()
        }
    }
}

fn compile_rules(world: &World, inbox: &Inbox, memory: &mut Memory) {
    let entries = &inbox.app.spec.ignore_differences;
    if memory.rules.as_ref().is_some_and(|known| {
        Arc::ptr_eq(&known.rulebook, &world.rulebook) && known.entries == *entries
    }) {
        return;
    }
    let rules = Rules::new(&world.rulebook.ignore, entries)
        .map(Arc::new)
        .map_err(|error| error.to_string());
    memory.rules =
        Some(CompiledRules { rulebook: world.rulebook.clone(), entries: entries.clone(), rules });
    let mut learned = memory.learned.lock();
    learned.verdicts.clear();
    learned.unwatched.clear();
}
