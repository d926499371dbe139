//! Keeps a copy of one remote up to date, and replaces it when it is damaged.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_confine::disk_usage;
use bulkhead_fair::Priority;
use hashlink::LruCache;
use parking_lot::Mutex;

use super::Asker;
use super::copy::LocalCopy;
use super::hint::{self, Hints};
use super::login::{self, KeyFiles};
use super::program::Fetch;
use super::target::{self, Refs, Scope};
use crate::flight::{FAILURE_LIFETIME, Flights, Role};
use crate::remote::Remote;
use crate::{FetchError, Freshness, SourceError, blocking};

const MAX_REFS: usize = 100_000;
/// How many refs that are no branch or tag a hint fetches. The others wait for the next poll.
const MAX_HINTED_REFS: usize = 256;
/// Asking Git whether to repack costs two more processes, so only one fetch in so many does.
const REPACK_INTERVAL: u64 = 64;
/// A repository that is malformed at its origin looks damaged however often it is fetched.
const REPLACEMENT_PAUSE: Duration = Duration::from_secs(60);

/// One remote, and what is known of it.
pub(super) struct Mirror {
    pub remote: Remote,
    pub place: String,
    pub hints: Mutex<Hints>,
    /// Held while signatures are checked.
    pub verifying: tokio::sync::Mutex<()>,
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
        let (place, (hints, verifying)) = (hint::place(&remote.url), Default::default());
        Self { remote, place, hints, verifying, flights: Flights::new(), state: Mutex::new(state) }
    }

    /// One fetch that renews every ref of the copy.
    pub fn scope_in_use(&self) -> Scope {
        let refs = self.state.lock().refs.clone().unwrap_or_default();
        let unusual = refs.keys().filter(|name| target::is_unusual(name)).take(MAX_HINTED_REFS);
        let names: Vec<_> = unusual.map(ToString::to_string).collect();
        if names.is_empty() { Scope::Usual } else { Scope::Refs(names) }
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
        let permit = || asker.shared().fetches.take(asker.tenant, Priority::Normal);
        let (lead, permit) = match self.flights.join(&scope, freshness, permit).await {
            Role::Follow(outcome) => return outcome,
            Role::Lead(lead, permit) => (lead, permit),
        };
        let (mirror, fetcher, tenant) =
            (self.clone(), asker.fetcher.clone(), asker.tenant.to_owned());
        // Others wait for this fetch, so it goes on when its caller leaves.
        crate::joined(tokio::spawn(async move {
            let (asker, shared) = (fetcher.git_asker(&tenant), &fetcher.git);
            let has_moved = mirror.fetch_or_replace(&asker, &scope).await;
            let outcome = has_moved.clone().map(drop);
            shared.trim(&asker.limits);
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
        asker: &Asker<'_>,
        scope: &Scope,
    ) -> Result<bool, SourceError> {
        if let Some((copy, _)) = self.current() {
            match self.fetch(asker, copy, false, scope).await {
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
        let shared = asker.shared().clone();
        let copy = blocking(move || LocalCopy::create(&shared.scratch, shared.folders.clone()));
        self.fetch(asker, Arc::new(copy.await.map_err(SourceError::cache)?), true, scope).await
    }

    async fn fetch(
        &self,
        asker: &Asker<'_>,
        copy: Arc<LocalCopy>,
        is_new: bool,
        scope: &Scope,
    ) -> Result<bool, SourceError> {
        let fetched = self.run_git(asker, &copy, scope).await;
        let limits = &asker.limits;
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
            return Err(self.remote.error(FetchError::TooLarge(limits.repository_bytes)));
        }
        if refs.len() > MAX_REFS {
            return Err(self.remote.error(FetchError::TooManyRefs(MAX_REFS)));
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
        asker: &Asker<'_>,
        copy: &LocalCopy,
        scope: &Scope,
    ) -> Result<(), SourceError> {
        let authorization =
            asker.fetcher.web_asker(asker.tenant, &self.remote).authorization().await?;
        let (shared, access) = (asker.shared(), &self.remote.access);
        let repack = {
            let mut state = self.state.lock();
            state.fetches += 1;
            state.fetches.is_multiple_of(REPACK_INTERVAL)
        };
        let fetch = Fetch {
            git_dir: copy.path(),
            url: &login::address(&self.remote.url),
            access,
            keys: &KeyFiles::write(&shared.scratch, access).map_err(SourceError::cache)?,
            authorization: authorization.as_deref(),
            search_path: &shared.search_path(),
            scope,
            repack,
            limits: &asker.limits,
        };
        match self.run_at_either_address(fetch).await {
            // Logging in unasked saves a round trip, but a stale template must not shut out
            // the public repositories below it.
            Err(FetchError::NoAccess) if fetch.authorization.is_some() => {
                self.run_at_either_address(Fetch { authorization: None, ..fetch }).await
            }
            result => result,
        }
        .map_err(|cause| self.remote.error(cause))
    }

    async fn run_at_either_address(&self, fetch: Fetch<'_>) -> Result<(), FetchError> {
        let needs_git_suffix = self.state.lock().needs_git_suffix;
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
}
