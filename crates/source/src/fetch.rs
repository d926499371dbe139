//! The one way to files from elsewhere: checks the project, picks the credential, and fetches.

use std::sync::Arc;

use bulkhead_policy::{Admitted, AdmittedSource, RepoUrl, Scheme};
use parking_lot::RwLock;
use tokio::sync::broadcast;

use crate::limits::Limits;
use crate::remote::Remote;
use crate::scratch::Scratch;
use crate::snapshot::Snapshot;
use crate::{Feature, FetchError, Freshness, RepoKey, Revision, SourceError, git};

/// What to open.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wanted<'a> {
    pub url: &'a RepoUrl,
    /// A chart in the Helm repository or registry at `url`. Its snapshot has `Chart.yaml` at the
    /// root. Without one, `url` is a Git repository or an OCI artifact.
    pub chart: Option<&'a str>,
    /// A name, a version, a range of versions, or a [`Revision`] from an earlier call.
    pub revision: &'a str,
    /// What the names of Git tags start with, before the version that a range is matched against.
    pub tag_prefix: &'a str,
}

impl<'a> Wanted<'a> {
    pub fn new(url: &'a RepoUrl, chart: Option<&'a str>, revision: &'a str) -> Self {
        Self { url, chart, revision, tag_prefix: "" }
    }

    /// A source of an app, at its `targetRevision` or at what that was resolved to.
    pub fn of(source: &'a AdmittedSource, resolved: Option<&'a Revision>) -> Self {
        let spec = source.spec();
        let chart = Some(&*spec.chart).filter(|chart| !chart.is_empty());
        match resolved {
            Some(revision) => Self::new(source.url(), chart, revision.as_str()),
            None => Self {
                tag_prefix: &spec.tag_prefix,
                ..Self::new(source.url(), chart, &spec.target_revision)
            },
        }
    }
}

/// Fetches for all apps of a process. Clones share their caches.
#[derive(Clone)]
pub(crate) struct Fetcher {
    limits: Arc<RwLock<Limits>>,
    git: Arc<git::Shared>,
    changes: broadcast::Sender<RepoKey>,
}

impl Fetcher {
    pub fn new(scratch: Arc<Scratch>, limits: Arc<RwLock<Limits>>) -> Self {
        let changes = broadcast::Sender::new(1024);
        Self { limits, git: Arc::new(git::Shared::new(scratch, changes.clone())), changes }
    }

    pub fn changes(&self) -> broadcast::Receiver<RepoKey> {
        self.changes.subscribe()
    }

    /// What `wanted` means now, and its files. It succeeds only if the app's project allows the
    /// repository and the app's own credentials open it, whatever the cache holds.
    ///
    /// Read the snapshot on a blocking thread only: a path into a submodule waits for its fetch.
    pub async fn open(
        &self,
        admitted: &Admitted,
        wanted: Wanted<'_>,
        freshness: Freshness,
    ) -> Result<(Revision, Snapshot), SourceError> {
        if !admitted.permits_repo(wanted.url) {
            let cause = FetchError::NotPermitted(admitted.project().name().to_owned());
            return Err(SourceError::Fetch { url: wanted.url.to_string(), cause });
        }
        match wanted.url.scheme() {
            _ if wanted.chart.is_some() => Err(Feature::Helm.needed_by("`chart`")),
            Scheme::Oci => Err(Feature::Oci.needed_by("`repoURL`")),
            Scheme::Ssh => Err(Feature::Ssh.needed_by("`repoURL`")),
            Scheme::Https | Scheme::Http | Scheme::Git => {
                let (tenant, limits) = (admitted.project().name(), *self.limits.read());
                let git = git::Asker { shared: &self.git, tenant, limits };
                git.open(&Remote::at(wanted.url), wanted.revision, freshness).await
            }
        }
    }

    /// After [`SourceError::Damaged`]: has the next [`Self::open`] fetch `wanted` anew.
    pub fn replace_damaged(&self, _admitted: &Admitted, wanted: Wanted<'_>) {
        self.git.replace_damaged(&Remote::at(wanted.url));
    }

    /// The repository that a chart's dependency calls `@name` or `alias:name`: the one whose
    /// Secret has that `name` and serves the app.
    #[allow(dead_code, reason = "for the dependencies of charts")]
    pub fn repository_named(&self, _admitted: &Admitted, _name: &str) -> Option<RepoUrl> {
        None
    }
}
