//! Git repositories: the `git` program fetches, and gix reads the objects where they lie.

mod copy;
mod mirror;
mod program;
mod target;

use std::sync::Arc;
use std::time::Instant;

use bulkhead_fair::Turns;
use gix_hash::ObjectId;
use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::sync::broadcast;

use self::copy::{Commit, FolderCache, LocalCopy};
use self::mirror::Mirror;
use self::target::{Refs, Scope, Target};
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
}

impl Shared {
    pub fn new(scratch: Arc<Scratch>, changes: broadcast::Sender<RepoKey>) -> Self {
        Self {
            scratch,
            changes,
            fetches: Turns::new(16, 64),
            folders: Arc::new(FolderCache::new()),
            mirrors: Mutex::new(LruCache::new(MAX_MIRRORS)),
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
    pub shared: &'a Arc<Shared>,
    pub tenant: &'a str,
    pub limits: Limits,
}

type Located = Option<(Arc<LocalCopy>, Commit)>;

impl Asker<'_> {
    /// The commit that `revision` names, and its files. A commit that is at hand needs no request.
    pub async fn open(
        &self,
        remote: &Remote,
        revision: &str,
        freshness: Freshness,
    ) -> Result<(Revision, Snapshot), SourceError> {
        let target = Target::parse(revision)?;
        let mirror = self.shared.mirror(remote);
        let (located, name) = match target {
            Target::Commit(id) => (self.by_id(&mirror, id, freshness).await?, id.to_string()),
            Target::Name(name) => (self.by_name(&mirror, &name, freshness).await?, name),
        };
        let (copy, commit) = located.ok_or_else(|| {
            let url = remote.url.clone();
            target::range_error(&name)
                .unwrap_or(SourceError::UnknownRevision { url, revision: name })
        })?;
        Ok((Revision::new(commit.id.to_string()), Snapshot { objects: copy, root: commit.tree }))
    }

    async fn by_name(
        &self,
        mirror: &Arc<Mirror>,
        name: &str,
        freshness: Freshness,
    ) -> Result<Located, SourceError> {
        let asked = Instant::now();
        let scope = target::scope_of(name);
        mirror.update(self, scope.clone(), freshness).await?;
        if let Some(located) = named_commit(mirror, name).await? {
            return Ok(Some(located));
        }
        mirror.update(self, scope, mirror.freshness_for_miss(name, asked)).await?;
        named_commit(mirror, name).await
    }

    async fn by_id(
        &self,
        mirror: &Arc<Mirror>,
        id: ObjectId,
        freshness: Freshness,
    ) -> Result<Located, SourceError> {
        if let Some((copy, _)) = mirror.current()
            && let Some(located) = commit_in(copy, id).await?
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
            if let Some(located) = commit_in(fetched(mirror)?.0, id).await? {
                return Ok(Some(located));
            }
        }
        Ok(None)
    }
}

fn fetched(mirror: &Mirror) -> Result<(Arc<LocalCopy>, Arc<Refs>), SourceError> {
    mirror.current().ok_or_else(|| SourceError::damaged("it was given up after the fetch"))
}

async fn commit_in(copy: Arc<LocalCopy>, id: ObjectId) -> Result<Located, SourceError> {
    if let Some(commit) = copy.known_commit(id) {
        return Ok(Some((copy, commit)));
    }
    blocking(move || Ok(copy.commit(id)?.map(|commit| (copy, commit)))).await
}

async fn named_commit(mirror: &Mirror, name: &str) -> Result<Located, SourceError> {
    let (copy, refs) = fetched(mirror)?;
    if let Some(id) = target::look_up(&refs, name) {
        let located = commit_in(copy.clone(), id).await?;
        if located.is_none() && !blocking(move || copy.has(id)).await {
            return Err(SourceError::damaged("a ref points to nothing"));
        }
        return Ok(located);
    }
    let Some(prefix) = target::abbreviation(name) else { return Ok(None) };
    let reader = copy.clone();
    match blocking(move || reader.expand(prefix)).await? {
        Some(id) => commit_in(copy, id).await,
        None => Ok(None),
    }
}
