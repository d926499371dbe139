//! Git repositories: the `git` program fetches, and gix reads the objects where they lie.

mod copy;
mod extras;
mod hint;
mod login;
mod mirror;
mod program;
mod signature;
mod target;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Instant;

use bulkhead_api::StringMap;
use bulkhead_fair::Turns;
use bulkhead_policy::SignatureDemand;
use gix_hash::ObjectId;
use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::sync::broadcast;

use self::copy::{Commit, FolderCache, LocalCopy};
pub(crate) use self::extras::Errand;
use self::mirror::Mirror;
use self::signature::{Check, Keyring};
use self::target::{Name, Refs, Scope, Target};
use crate::fetch::{Fetcher, Wanted};
use crate::limits::Limits;
use crate::remote::Remote;
use crate::scratch::Scratch;
use crate::snapshot::Snapshot;
use crate::{FetchError, Freshness, RepoKey, Revision, SourceError, blocking};

const MAX_MIRRORS: usize = 4096;

/// What all Git sources of a process share.
pub(crate) struct Shared {
    scratch: Arc<Scratch>,
    changes: broadcast::Sender<RepoKey>,
    fetches: Turns,
    folders: Arc<FolderCache>,
    mirrors: Mutex<LruCache<Remote, Arc<Mirror>>>,
    keyring: Mutex<Arc<Keyring>>,
    search_path: Mutex<Option<OsString>>,
}

impl Shared {
    pub fn new(scratch: Arc<Scratch>, changes: broadcast::Sender<RepoKey>) -> Self {
        Self {
            scratch,
            changes,
            fetches: Turns::new(16, 64),
            folders: Arc::new(FolderCache::new()),
            mirrors: Mutex::new(LruCache::new(MAX_MIRRORS)),
            keyring: Mutex::new(Arc::new(Keyring::new(Arc::default()))),
            search_path: Mutex::default(),
        }
    }

    /// Checks signatures with these public keys from now on.
    pub fn trust(&self, keys: &Arc<StringMap>) {
        let mut keyring = self.keyring.lock();
        if !keyring.holds(keys) {
            *keyring = Arc::new(Keyring::new(keys.clone()));
        }
    }

    pub fn set_search_path(&self, path: Option<&str>) {
        *self.search_path.lock() = path.map(OsString::from);
    }

    /// Where `git`, `ssh` and `gpgv` are looked for.
    fn search_path(&self) -> OsString {
        self.search_path.lock().clone().or_else(|| std::env::var_os("PATH")).unwrap_or_default()
    }

    /// Drops the copies of the remotes that `is_meant` picks.
    pub fn forget(&self, is_meant: impl Fn(&Remote) -> bool) {
        let mut mirrors = self.mirrors.lock();
        let meant: Vec<_> =
            mirrors.iter().map(|it| it.0).filter(|it| is_meant(it)).cloned().collect();
        let dropped: Vec<_> = meant.iter().filter_map(|remote| mirrors.remove(remote)).collect();
        if !dropped.is_empty() {
            tokio::task::spawn_blocking(move || drop(dropped));
        }
    }

    /// Has the next use of `remote` fetch it anew.
    pub fn replace_damaged(&self, remote: &Remote) {
        self.mirror(remote).replace_damaged();
    }

    fn mirror(&self, remote: &Remote) -> Arc<Mirror> {
        let mut mirrors = self.mirrors.lock();
        mirrors.get(remote).cloned().unwrap_or_else(|| {
            let mirror = Arc::new(Mirror::new(remote.clone()));
            mirrors.insert(remote.clone(), mirror.clone());
            mirror
        })
    }

    /// Drops the copies that were used longest ago until the rest fit.
    fn trim(&self, limits: &Limits) {
        let mut mirrors = self.mirrors.lock();
        let mut bytes: u64 = mirrors.iter().map(|(_, mirror)| mirror.bytes()).sum();
        while bytes > limits.cache_bytes && mirrors.len() > 1 {
            let Some((_, mirror)) = mirrors.remove_lru() else { break };
            bytes = bytes.saturating_sub(mirror.bytes());
            tokio::task::spawn_blocking(move || drop(mirror));
        }
    }
}

/// One tenant's access to Git repositories.
pub(crate) struct Asker<'a> {
    pub fetcher: &'a Fetcher,
    pub tenant: &'a str,
    pub limits: Limits,
}

/// A commit in a copy.
pub(crate) struct Located {
    mirror: Arc<Mirror>,
    copy: Arc<LocalCopy>,
    commit: Commit,
    named: Named,
}

/// How a revision led to its commit.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Named {
    /// By a ref that points to this commit or annotated tag.
    Ref(ObjectId),
    Id(ObjectId),
}

impl Located {
    pub fn open(&self) -> (Revision, Snapshot) {
        let snapshot = Snapshot { objects: self.copy.clone(), root: self.commit.tree };
        (Revision::new(self.commit.id.to_string()), snapshot)
    }

    pub fn lists_submodules(&self) -> bool {
        self.commit.lists_submodules
    }
}

impl Asker<'_> {
    fn shared(&self) -> &Arc<Shared> {
        &self.fetcher.git
    }

    /// The commit that `wanted` names. One that is at hand needs no request.
    pub async fn locate(
        &self,
        remote: &Remote,
        wanted: Wanted<'_>,
        freshness: Freshness,
    ) -> Result<Located, SourceError> {
        let target = Target::parse(wanted)?;
        let mirror = self.shared().mirror(remote);
        self.tenant.clone_into(&mut mirror.hints.lock().tenant);
        let (located, revision) = match target {
            Target::Commit(id) => (self.by_id(&mirror, id, freshness).await?, id.to_string()),
            Target::Name(name) => (self.by_name(&mirror, &name, freshness).await?, name.text),
        };
        located
            .ok_or_else(|| SourceError::UnknownRevision { url: remote.url.to_string(), revision })
    }

    pub async fn verify(
        &self,
        located: &Located,
        demands: &[SignatureDemand],
    ) -> Result<(), SourceError> {
        for demand in demands {
            let keyring = self.shared().keyring.lock().clone();
            Check { asker: self, keyring: &keyring, demand, located }.run().await?;
        }
        Ok(())
    }

    async fn by_name(
        &self,
        mirror: &Arc<Mirror>,
        name: &Name<'_>,
        freshness: Freshness,
    ) -> Result<Option<Located>, SourceError> {
        let asked = Instant::now();
        let scope = target::scope_of(&name.text);
        mirror.update(self, scope.clone(), freshness).await?;
        if let Some(located) = named_commit(mirror, name).await? {
            return Ok(Some(located));
        }
        mirror.update(self, scope, mirror.freshness_for_miss(&name.text, asked)).await?;
        named_commit(mirror, name).await
    }

    async fn by_id(
        &self,
        mirror: &Arc<Mirror>,
        id: ObjectId,
        freshness: Freshness,
    ) -> Result<Option<Located>, SourceError> {
        if let Some((copy, _)) = mirror.current()
            && let Some(located) = commit_in(mirror, copy, Named::Id(id)).await?
        {
            return Ok(Some(located));
        }
        let for_miss = mirror.freshness_for_miss(&id.to_string(), Instant::now());
        // Most commits are on a branch, and not every server hands out one by its id.
        for scope in [Scope::Usual, Scope::Commit(id)] {
            match mirror.update(self, scope, freshness.max(for_miss)).await {
                Err(SourceError::Fetch { cause: FetchError::NoSuchCommit, .. }) => break,
                outcome => outcome?,
            }
            if let Some(located) = commit_in(mirror, fetched(mirror)?.0, Named::Id(id)).await? {
                return Ok(Some(located));
            }
        }
        Ok(None)
    }
}

fn fetched(mirror: &Mirror) -> Result<(Arc<LocalCopy>, Arc<Refs>), SourceError> {
    mirror.current().ok_or_else(|| SourceError::damaged("it was given up after the fetch"))
}

async fn commit_in(
    mirror: &Arc<Mirror>,
    copy: Arc<LocalCopy>,
    named: Named,
) -> Result<Option<Located>, SourceError> {
    let (Named::Ref(id) | Named::Id(id), reader) = (named, copy.clone());
    let mut commit = copy.known_commit(id);
    if commit.is_none() {
        let _reading = copy.reading.lock().await;
        commit = match copy.known_commit(id) {
            None => blocking(move || reader.commit(id)).await?,
            known => known,
        };
    }
    Ok(commit.map(|commit| Located { mirror: mirror.clone(), copy, commit, named }))
}

async fn named_commit(
    mirror: &Arc<Mirror>,
    name: &Name<'_>,
) -> Result<Option<Located>, SourceError> {
    let (copy, refs) = fetched(mirror)?;
    if let Some(id) = name.look_up(&refs) {
        let located = commit_in(mirror, copy.clone(), Named::Ref(id)).await?;
        if located.is_none() && !blocking(move || copy.has(id)).await {
            return Err(SourceError::damaged("a ref points to nothing"));
        }
        return Ok(located);
    }
    let Some(prefix) = target::abbreviation(&name.text) else { return Ok(None) };
    let reader = copy.clone();
    match blocking(move || reader.expand(prefix)).await? {
        Some(id) => commit_in(mirror, copy, Named::Id(id)).await,
        None => Ok(None),
    }
}
