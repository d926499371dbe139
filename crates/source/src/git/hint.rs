//! Fetches a repository when someone says that it was pushed to.
//!
//! Anyone may say so. A fetch that finds news was earned by a real push, so the next one may start
//! at once. One that finds none is followed by a pause, which bounds what false hints can cause.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_policy::RepoUrl;

use super::mirror::Mirror;
use crate::Freshness;
use crate::fetch::Fetcher;

const PAUSE: Duration = Duration::from_secs(1);

/// The hints about one remote.
#[derive(Default)]
pub(super) struct Hints {
    /// When the latest hint came that no fetch has answered.
    waiting: Option<Instant>,
    is_followed: bool,
    /// Whose turn the fetch takes: the last tenant that used the remote.
    pub tenant: String,
}

/// The host and path. A push notice gives the web address of a repository that is fetched by SSH.
pub(super) fn place(url: &RepoUrl) -> String {
    let location = url.canonical().split_once("://").map_or("", |(_, location)| location);
    let (authority, path) = location.split_once('/').unwrap_or((location, ""));
    let port = authority.rsplit_once(':').filter(|_| !authority.ends_with(']'));
    format!("{}/{path}", port.map_or(authority, |(host, _)| host))
}

impl Fetcher {
    /// Fetches each copy of the repository, under the credentials that it was made with.
    pub fn hint(&self, url: &RepoUrl) {
        let place = place(url);
        for (_, mirror) in self.git.mirrors.lock().iter().filter(|(_, it)| it.place == place) {
            let mut hints = mirror.hints.lock();
            hints.waiting = Some(Instant::now());
            if !std::mem::replace(&mut hints.is_followed, true) {
                tokio::spawn(self.clone().follow_hints(mirror.clone()));
            }
        }
    }

    async fn follow_hints(self, mirror: Arc<Mirror>) {
        while let Some((moment, tenant)) = next(&mirror) {
            let refs = || mirror.current().map(|(_, refs)| refs);
            let (before, asker) = (refs(), self.git_asker(&tenant));
            let fetched = mirror.update(&asker, mirror.scope_in_use(), Freshness::After(moment));
            if let Err(error) = fetched.await {
                tracing::debug!(%error, "cannot follow a push notice");
            }
            if refs() == before {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}

fn next(mirror: &Mirror) -> Option<(Instant, String)> {
    let mut hints = mirror.hints.lock();
    hints.is_followed = hints.waiting.is_some();
    Some((hints.waiting.take()?, hints.tenant.clone()))
}
