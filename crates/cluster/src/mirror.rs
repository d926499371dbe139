//! Values that a background task keeps current.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{Change, Client, Scope, Watcher};

/// The namespace and name of an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Named {
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

/// A value that stays current until its last clone is dropped.
pub struct Followed<T> {
    receiver: watch::Receiver<Arc<T>>,
    task: Arc<AbortOnDropHandle<()>>,
}

impl<T> Clone for Followed<T> {
    fn clone(&self) -> Self {
        Self { receiver: self.receiver.clone(), task: self.task.clone() }
    }
}

impl<T> Followed<T> {
    /// Starts at `first` and runs `follow` to publish later values.
    pub fn spawn<F>(first: T, follow: impl FnOnce(watch::Sender<Arc<T>>) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (sender, receiver) = watch::channel(Arc::new(first));
        Self { receiver, task: Arc::new(AbortOnDropHandle::new(tokio::spawn(follow(sender)))) }
    }

    /// The value now.
    pub fn current(&self) -> Arc<T> {
        self.receiver.borrow().clone()
    }

    /// Waits for a value that this clone has not waited for yet. Several changes may count as one.
    pub async fn changed(&mut self) {
        if self.receiver.changed().await.is_err() {
            std::future::pending().await
        }
    }
}

/// Publishes `value` if it differs from the current one.
pub(crate) fn publish<T: PartialEq>(sender: &watch::Sender<Arc<T>>, value: T) {
    sender.send_if_modified(|current| {
        let differs = **current != value;
        if differs {
            *current = Arc::new(value);
        }
        differs
    });
}

/// A copy of the objects in a [`Scope`], each decoded as `T`. A change to fields that `T` does not
/// hold wakes nobody, so a narrow `T` is cheap.
pub type Mirror<T> = Followed<Objects<T>>;

type Objects<T> = BTreeMap<Named, Arc<T>>;

impl<T: DeserializeOwned + PartialEq + Send + Sync + 'static> Mirror<T> {
    /// Returns once the first list is complete. Failures are logged and tried again.
    pub async fn start(client: &Client, scope: Scope) -> Self {
        let mut watcher = Watcher::new(client, scope.clone());
        let mut first = Arc::default();
        loop {
            let change = watcher.next().await;
            let complete = matches!(change, Change::Listed(_));
            absorb(&mut first, change, &scope);
            if complete {
                break;
            }
        }
        Self::spawn(Arc::unwrap_or_clone(first), |sender| async move {
            loop {
                let change = watcher.next().await;
                sender.send_if_modified(|objects| absorb(objects, change, &scope));
            }
        })
    }
}

/// Returns whether `objects` changed.
fn absorb<T: DeserializeOwned + PartialEq>(
    objects: &mut Arc<Objects<T>>,
    change: Change,
    scope: &Scope,
) -> bool {
    match change {
        Change::Applied(object) => match object.decode::<T>() {
            Ok(value) if objects.get(&object.id).is_some_and(|known| **known == value) => false,
            Ok(value) => {
                Arc::make_mut(objects).insert(object.id, Arc::new(value));
                true
            }
            Err(error) => {
                tracing::warn!(object = ?object.id, %error, "ignoring an object that cannot be read");
                Arc::make_mut(objects).remove(&object.id).is_some()
            }
        },
        Change::Deleted(object) => Arc::make_mut(objects).remove(&object.id).is_some(),
        Change::Listed(listing) => {
            let before = objects.len();
            Arc::make_mut(objects).retain(|id, _| listing.present.contains(id));
            objects.len() != before
        }
        Change::Failed(error) => {
            tracing::warn!(resource = scope.resource().plural(), %error, "watch failed");
            false
        }
    }
}
