//! What is downloaded over HTTP: charts, OCI artifacts, LFS files and GitHub's tokens.

mod archive;
mod client;
mod file;
mod github;
mod helm;
mod index;
mod lfs;
mod memo;
mod oci;
mod registry;

use std::sync::Arc;

use bulkhead_fair::Turns;
use tokio::sync::broadcast;

pub(crate) use self::lfs::Pointer;
use self::memo::Memo;
use crate::RepoKey;
use crate::limits::Limits;
use crate::remote::Remote;
use crate::scratch::Scratch;

/// What all downloads of a process share.
pub(crate) struct Shared {
    scratch: Arc<Scratch>,
    changes: broadcast::Sender<RepoKey>,
    requests: Turns,
    memo: Memo,
    passes: registry::Passes,
}

impl Shared {
    pub fn new(scratch: Arc<Scratch>, changes: broadcast::Sender<RepoKey>) -> Self {
        let (memo, passes) = (Memo::new(), registry::Passes::new());
        Self { scratch, changes, requests: Turns::new(16, 64), memo, passes }
    }

    /// Drops all that was fetched from the remotes that `is_meant` picks.
    pub fn forget(&self, is_meant: impl Fn(&Remote) -> bool) {
        self.memo.forget(is_meant);
    }

    /// Drops the downloads whose file is gone or cut short, so that they are fetched again.
    pub fn forget_lost_files(&self) {
        self.memo.forget_lost_files();
    }
}

/// One tenant's access to one remote.
#[derive(Clone, Copy)]
pub(crate) struct Asker<'a> {
    pub shared: &'a Arc<Shared>,
    pub tenant: &'a str,
    pub limits: Limits,
    pub remote: &'a Remote,
}
