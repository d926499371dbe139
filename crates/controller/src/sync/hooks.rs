//! What happens to hooks' objects once they have run.

use bulkhead_api::ObjectKey;
use bulkhead_plan::{DeletePolicy, Live, Options, Propagation, hook};

use crate::objects::{Failure, Objects};
use crate::pass::Pass;

/// Lets a hook's object go, if it is held for its outcome to be recorded.
pub(crate) async fn release_hook(
    objects: &Objects,
    key: &ObjectKey,
    live: &Live,
) -> Result<(), Failure> {
    if !live.is_held || objects.world.is_closing(&key.namespace) {
        return Ok(());
    }
    let fetched = objects.refetch(key, "", live).await?;
    match hook::release(&fetched.object) {
        Some(patch) => objects.amend(key, &fetched, patch).await.map(drop),
        None => Ok(()),
    }
}

/// The app's hook objects among `keys` whose delete policy `applies`.
pub(crate) fn spent_hooks(
    objects: &Objects,
    keys: impl Iterator<Item = ObjectKey>,
    applies: fn(DeletePolicy) -> bool,
) -> Vec<ObjectKey> {
    let is_spent = |live: &Live| {
        objects.owns(live)
            && live.directives.is_hook()
            && applies(live.directives.delete_policy)
            && !live.terminating
    };
    keys.filter(|key| objects.live(key).is_some_and(|live| is_spent(&live))).collect()
}

/// Deletes hooks' objects. Each that cannot be deleted is left for the next run to replace.
pub(crate) async fn delete_hooks(objects: &Objects, keys: &[ObjectKey]) {
    const TRIES: usize = 3;
    for key in keys {
        for _ in 0..TRIES {
            let Some(live) = objects.own(key) else { break };
            match objects.remove(key, &live, Propagation::Foreground, Options::default()).await {
                Err(Failure::Stale) => continue,
                Err(failure) => {
                    tracing::warn!(app = %objects.app(), %key, %failure, "cannot delete a hook")
                }
                Ok(_) => {}
            }
            break;
        }
    }
}

impl Pass<'_> {
    /// Lets go of the hooks whose outcome is stored.
    pub async fn release_hooks(&mut self) {
        let results = self
            .running()
            .and_then(|state| state.sync_result.as_ref())
            .map(|result| &result.resources);
        let is_awaited = |key: &ObjectKey| {
            results.is_some_and(|results| {
                !results
                    .iter()
                    .rfind(|result| result.key() == *key)
                    .is_some_and(|result| result.hook_phase.is_finished())
            })
        };
        let mut held = self.objects.world.live.owned_by(self.objects.app());
        held.retain(|(key, record)| {
            record.live.is_held && !is_awaited(key) && self.objects.admit(key).is_ok()
        });
        for (key, record) in held {
            if release_hook(&self.objects, &key, &record.live).await.is_err() {
                self.memory.back_off();
            }
        }
    }
}
