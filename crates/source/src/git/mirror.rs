//! Keeps a copy of one remote up to date, and replaces it when it is damaged.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_fair::Priority;
use hashlink::LruCache;
use parking_lot::Mutex;

use super::copy::LocalCopy;
use super::program::Fetch;
use super::target::{Refs, Scope};
use super::{Asker, Shared};
use crate::flight::{FAILURE_LIFETIME, Flights, Role};
use crate::limits::Limits;
use crate::remote::Remote;
use crate::scratch::disk_usage;
use crate::{FetchError, Freshness, SourceError, blocking};

const MAX_REFS: usize = 100_000;
/// Asking Git whether to repack costs two more processes, so only one fetch in so many does.
const REPACK_INTERVAL: u64 = 64;
/// A repository that is malformed at its origin looks damaged however often it is fetched.
const REPLACEMENT_PAUSE: Duration = Duration::from_secs(60);

/// One remote, and what is known of it.
pub(super) struct Mirror {
    pub remote: Remote,
    flights: Flights<Scope>,
    state: Mutex<State>,
}

struct State {
    copy: Option<Arc<LocalCopy>>,
    /// Outlives the copy, so that a change is noticed across a replacement.
    refs: Option<Arc<Refs>>,
    bytes: u64,
    fetches: u64,
    needs_git_suffix: bool,
    replaced: Option<Instant>,
    /// When the remote was last asked again because it lacked a name.
    misses: LruCache<String, Instant>,
}

impl Mirror {
    pub fn new(remote: Remote) -> Self {
        let state = State {
            copy: None,
            refs: None,
            bytes: 0,
            fetches: 0,
            needs_git_suffix: false,
            replaced: None,
            misses: LruCache::new(256),
        };
        Self { remote, flights: Flights::new(), state: Mutex::new(state) }
    }

    /// The copy and its refs, as the last successful fetch left them.
    pub fn current(&self) -> Option<(Arc<LocalCopy>, Arc<Refs>)> {
        let state = self.state.lock();
        state.copy.clone().zip(state.refs.clone())
    }

    pub fn bytes(&self) -> u64 {
        self.state.lock().bytes
    }

    /// How recent an answer must be to show that `name` does not exist. It may have been pushed a
    /// moment ago, but many apps with the same mistake must not cause a fetch each.
    pub fn freshness_for_miss(&self, name: &str, asked: Instant) -> Freshness {
        let mut state = self.state.lock();
        let recent = state.misses.get(name).filter(|moment| moment.elapsed() < FAILURE_LIFETIME);
        let moment = recent.copied().unwrap_or(asked);
        state.misses.insert(name.to_owned(), moment);
        Freshness::After(moment)
    }

    /// Gives up a copy that could not be read.
    pub fn replace_damaged(&self) {
        let mut state = self.state.lock();
        if state.replaced.is_none_or(|moment| moment.elapsed() > REPLACEMENT_PAUSE) {
            state.replaced = Some(Instant::now());
            drop(state);
            self.discard();
        }
    }

    fn discard(&self) {
        let copy = {
            let mut state = self.state.lock();
            state.bytes = 0;
            state.copy.take()
        };
        self.flights.forget();
        tokio::task::spawn_blocking(move || drop(copy));
    }

    /// Makes sure that `scope` was fetched recently enough.
    pub async fn update(
        self: &Arc<Self>,
        asker: &Asker<'_>,
        scope: Scope,
        freshness: Freshness,
    ) -> Result<(), SourceError> {
        let permit = || asker.shared.fetches.take(asker.tenant, Priority::Normal);
        let (lead, permit) = match self.flights.join(&scope, freshness, permit).await {
            Role::Follow(outcome) => return outcome,
            Role::Lead(lead, permit) => (lead, permit),
        };
        let (mirror, shared, limits) = (self.clone(), asker.shared.clone(), asker.limits);
        // Others wait for this fetch, so it goes on when its caller leaves.
        crate::joined(tokio::spawn(async move {
            let has_moved = mirror.fetch_or_replace(&shared, &scope, &limits).await;
            let outcome = has_moved.clone().map(drop);
            shared.trim(&limits);
            lead.finish(scope, outcome.clone());
            drop(permit);
            if has_moved == Ok(true) {
                let _ = shared.changes.send(mirror.remote.key.clone());
            }
            outcome
        }))
        .await
    }

    /// Tells whether the refs moved.
    async fn fetch_or_replace(
        &self,
        shared: &Arc<Shared>,
        scope: &Scope,
        limits: &Limits,
    ) -> Result<bool, SourceError> {
        if let Some((copy, _)) = self.current() {
            match self.fetch(copy, false, scope, limits).await {
                // The fault, or the excess, may lie in what earlier fetches left.
                Err(
                    error @ (SourceError::Damaged(_)
                    | SourceError::Fetch {
                        cause: FetchError::Other(_) | FetchError::TooLarge(_),
                        ..
                    }),
                ) => tracing::info!(%error, "replacing the cached copy of a repository"),
                result => return result,
            }
            self.discard();
        }
        let shared = shared.clone();
        let copy = blocking(move || LocalCopy::create(&shared.scratch, shared.folders.clone()));
        self.fetch(Arc::new(copy.await.map_err(SourceError::cache)?), true, scope, limits).await
    }

    async fn fetch(
        &self,
        copy: Arc<LocalCopy>,
        is_new: bool,
        scope: &Scope,
        limits: &Limits,
    ) -> Result<bool, SourceError> {
        let fetched = self.run_git(&copy, scope, limits).await.map_err(|cause| self.error(cause));
        let (before, bytes) = {
            let state = self.state.lock();
            (state.refs.clone(), state.bytes)
        };
        let may_have_grown = is_new || *scope != Scope::Usual;
        let (copy, refs, bytes, has_moved) = blocking(move || {
            fetched.inspect_err(|_| copy.tidy())?;
            let refs = copy.refs(MAX_REFS + 1)?;
            let has_moved = before.is_some_and(|before| *before != refs);
            let bytes = if has_moved || may_have_grown { disk_usage(copy.path()) } else { bytes };
            Ok::<_, SourceError>((copy, refs, bytes, has_moved))
        })
        .await?;
        if bytes > limits.repository_bytes {
            return Err(self.error(FetchError::TooLarge(limits.repository_bytes)));
        }
        if refs.len() > MAX_REFS {
            return Err(self.error(FetchError::TooManyRefs(MAX_REFS)));
        }
        let mut state = self.state.lock();
        if !is_new && state.copy.is_none() {
            return Err(SourceError::damaged("it was given up during the fetch"));
        }
        (state.copy, state.refs, state.bytes) = (Some(copy), Some(Arc::new(refs)), bytes);
        Ok(has_moved)
    }

    async fn run_git(
        &self,
        copy: &LocalCopy,
        scope: &Scope,
        limits: &Limits,
    ) -> Result<(), FetchError> {
        let (repack, needs_git_suffix) = {
            let mut state = self.state.lock();
            state.fetches += 1;
            (state.fetches.is_multiple_of(REPACK_INTERVAL), state.needs_git_suffix)
        };
        let (url, login_url) = (&self.remote.url, self.remote.login_url.as_deref());
        let fetch = Fetch { git_dir: copy.path(), url, login_url, scope, repack, limits };
        if !needs_git_suffix {
            match fetch.run().await {
                Err(FetchError::Redirected) if !fetch.url.ends_with(".git") => {}
                result => return result,
            }
        }
        // GitLab redirects `repo` to `repo.git`, which is the same repository to every rule.
        let url = format!("{}.git", fetch.url.trim_end_matches('/'));
        let result = Fetch { url: &url, ..fetch }.run().await;
        self.state.lock().needs_git_suffix = result != Err(FetchError::NoAccess);
        match result {
            Err(FetchError::NoAccess) if !needs_git_suffix => Err(FetchError::Redirected),
            result => result,
        }
    }

    fn error(&self, cause: FetchError) -> SourceError {
        SourceError::Fetch { url: self.remote.url.clone(), cause }
    }
}
