//! The way in: resolves and renders the sources of admitted apps.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use bulkhead_api::{Catalog, Settings};
use bulkhead_fair::Turns;
use bulkhead_policy::{Admitted, RepoUrl};
use parking_lot::RwLock;
use tokio::sync::{broadcast, watch};

use crate::fetch::Fetcher;
use crate::limits::Limits;
use crate::local::Local;
use crate::scratch::Scratch;
use crate::tools::{Config, FirstSeen, Runner};
use crate::work::Work;
use crate::{ContentKey, Freshness, Manifest, RepoKey, Revision, SourceError, SourceType};

/// What to render.
#[derive(Clone, Copy)]
pub struct RenderRequest<'a> {
    /// The app.
    pub admitted: &'a Admitted,
    /// What its destination serves, for the tools that ask.
    pub catalog: &'a Catalog,
    /// Use no earlier render, and look up remote bases and dependencies anew.
    pub hard: bool,
}

/// The manifests of an app.
#[derive(Debug)]
pub struct Rendered {
    /// Names what they were made from.
    pub key: ContentKey,
    /// In the order of the sources, and within one in the order of the files.
    pub manifests: Vec<Manifest>,
    /// The tool of each source. One that only lends its files to others has none.
    pub source_types: Vec<Option<SourceType>>,
}

/// Fetches and renders for all apps of a process. Clones share their caches.
#[derive(Clone)]
pub struct Sources {
    pub(crate) limits: Arc<RwLock<Limits>>,
    pub(crate) config: Arc<RwLock<Arc<Config>>>,
    pub(crate) fetcher: Fetcher,
    pub(crate) local: Option<Local>,
    /// For work in this process. Tools have turns of their own, so slow ones do not hold it up.
    pub(crate) reads: Turns,
    pub(crate) runner: Arc<Runner>,
    pub(crate) first_seen: Arc<FirstSeen>,
    pub(crate) project_repositories: watch::Sender<ProjectRepositories>,
}

/// The repositories that an administrator's Secrets register, each with its project's name.
pub type ProjectRepositories = Arc<[(String, RepoUrl)]>;

impl Sources {
    /// Keeps what it fetches below `cache_dir`, which it creates and several processes may share.
    pub fn new(cache_dir: impl Into<PathBuf>) -> Self {
        let scratch = Arc::new(Scratch::new(cache_dir.into()));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let limits = Arc::new(RwLock::new(Limits::from_settings(&Settings::default())));
        Self {
            config: Arc::new(RwLock::new(Arc::new(Config::new(&Settings::default())))),
            fetcher: Fetcher::new(scratch.clone(), limits.clone()),
            limits,
            local: None,
            reads: Turns::new(cores, cores * 2),
            runner: Arc::new(Runner::new(scratch, Turns::new(cores, cores * 2))),
            first_seen: Arc::new(FirstSeen::new()),
            project_repositories: watch::Sender::default(),
        }
    }

    /// Reads the sources in the repository at `url` from `folder` as it is on disk, whatever
    /// revision they ask for. `revision` is what their renders are told.
    pub fn with_local(self, url: &RepoUrl, folder: impl Into<PathBuf>, revision: &str) -> Self {
        Self { local: Some(Local::new(url, folder.into(), revision)), ..self }
    }

    /// Applies the settings to work that starts from now on.
    pub fn configure(&self, settings: &Settings) {
        self.fetcher.configure(settings);
        *self.limits.write() = Limits::from_settings(settings);
        *self.config.write() = Arc::new(Config::new(settings));
    }

    /// Tells of each repository whose refs a fetch found moved. [`Freshness::Cached`] then gives
    /// the new ones. A receiver that lags must assume that every repository moved.
    pub fn changes(&self) -> broadcast::Receiver<RepoKey> {
        self.fetcher.changes()
    }

    /// Follows [`crate::Credentials::project_repositories`].
    pub fn project_repositories(&self) -> watch::Receiver<ProjectRepositories> {
        self.project_repositories.subscribe()
    }

    /// How many times Helm, Kustomize, Jsonnet or a plugin has been run.
    pub fn tool_runs(&self) -> u64 {
        self.runner.runs()
    }

    /// What the `targetRevision` of each source means.
    pub async fn resolve(
        &self,
        admitted: &Admitted,
        freshness: Freshness,
    ) -> Result<Vec<Revision>, SourceError> {
        let freshness = freshness.min(Freshness::After(Instant::now()));
        Work::new(self, admitted, None)?.resolve(freshness).await
    }

    /// The key that [`Self::render`] would give, or `None` if only rendering can tell.
    pub async fn content_key(
        &self,
        request: &RenderRequest<'_>,
        revisions: &[Revision],
    ) -> Result<Option<ContentKey>, SourceError> {
        Work::new(self, request.admitted, Some(revisions))?.key(request).await.map(Some)
    }

    /// The manifests of all sources at these revisions, or none at all.
    pub async fn render(
        &self,
        request: &RenderRequest<'_>,
        revisions: &[Revision],
    ) -> Result<Arc<Rendered>, SourceError> {
        Work::new(self, request.admitted, Some(revisions))?.render(request).await.map(Arc::new)
    }
}
