//! The way in: resolves and renders the sources of admitted apps.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use bulkhead_api::{Catalog, Settings};
use bulkhead_fair::{Priority, Turns};
use bulkhead_policy::Admitted;
use futures::future::join_all;
use parking_lot::RwLock;
use tokio::sync::broadcast;

use crate::fetch::{Fetcher, Wanted};
use crate::key::KeyBuilder;
use crate::limits::{Deadline, Limits};
use crate::scratch::Scratch;
use crate::tool::{Input, Job, Output};
use crate::{
    ContentKey, Freshness, Manifest, RepoKey, Revision, SourceError, SourceType, blocking,
};

/// What to render.
#[derive(Clone, Copy)]
pub struct RenderRequest<'a> {
    /// The app.
    pub admitted: &'a Admitted,
    /// What its destination serves, for the tools that ask.
    pub catalog: &'a Catalog,
    /// Use no earlier render. Directories are read anew in any case.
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
    limits: Arc<RwLock<Limits>>,
    pub(crate) fetcher: Fetcher,
    renders: Turns,
}

impl Sources {
    /// Keeps what it fetches below `cache_dir`, which it creates and several processes may share.
    pub fn new(cache_dir: impl Into<PathBuf>) -> Self {
        let scratch = Arc::new(Scratch::new(cache_dir.into()));
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let limits = Arc::new(RwLock::new(Limits::from_settings(&Settings::default())));
        let fetcher = Fetcher::new(scratch, limits.clone());
        Self { limits, fetcher, renders: Turns::new(cores, cores * 2) }
    }

    /// Applies the settings to work that starts from now on.
    pub fn configure(&self, settings: &Settings) {
        *self.limits.write() = Limits::from_settings(settings);
    }

    /// Tells of each repository whose refs a fetch found moved. [`Freshness::Cached`] then gives
    /// the new ones. A receiver that lags must assume that every repository moved.
    pub fn changes(&self) -> broadcast::Receiver<RepoKey> {
        self.fetcher.changes()
    }

    /// What the `targetRevision` of each source means.
    pub async fn resolve(
        &self,
        admitted: &Admitted,
        freshness: Freshness,
    ) -> Result<Vec<Revision>, SourceError> {
        let freshness = freshness.min(Freshness::After(Instant::now()));
        let revisions = self.work(admitted, None, freshness)?;
        let inputs = match revisions.open().await {
            Err(failure) if revisions.heal(&failure) => revisions.open().await,
            opened => opened,
        };
        let inputs = inputs.map_err(|failure| failure.error)?;
        Ok(inputs.into_iter().map(|input| input.revision).collect())
    }

    /// The key that [`Self::render`] would give, or `None` if only rendering can tell.
    pub async fn content_key(
        &self,
        request: &RenderRequest<'_>,
        revisions: &[Revision],
    ) -> Result<Option<ContentKey>, SourceError> {
        let work = self.work(request.admitted, Some(revisions), Freshness::Cached)?;
        work.with_jobs(|jobs, _, _| Ok(Some(key_of(jobs)))).await
    }

    /// The manifests of all sources at these revisions, or none at all.
    pub async fn render(
        &self,
        request: &RenderRequest<'_>,
        revisions: &[Revision],
    ) -> Result<Arc<Rendered>, SourceError> {
        let work = self.work(request.admitted, Some(revisions), Freshness::Cached)?;
        work.with_jobs(run_jobs).await.map(Arc::new)
    }

    fn work<'a>(
        &'a self,
        admitted: &'a Admitted,
        revisions: Option<&'a [Revision]>,
        freshness: Freshness,
    ) -> Result<Work<'a>, SourceError> {
        let count = admitted.sources().len();
        if revisions.is_some_and(|revisions| revisions.len() != count) {
            return Err(SourceError::invalid("sources", "there must be one revision for each"));
        }
        let wanted = admitted.sources().iter().enumerate().map(|(index, source)| {
            let spec = source.spec();
            if spec.path.is_empty()
                && spec.chart.is_empty()
                && (spec.r#ref.is_empty() || count == 1)
            {
                return Err(SourceError::invalid("path", "name a folder, or `.` for the root"));
            }
            Ok(Wanted::of(source, revisions.map(|all| &all[index])))
        });
        let (wanted, limits) = (wanted.collect::<Result<_, _>>()?, *self.limits.read());
        let (fetcher, renders) = (&self.fetcher, &self.renders);
        Ok(Work { admitted, wanted, freshness, limits, fetcher, renders })
    }
}

/// One call on behalf of one app.
struct Work<'a> {
    admitted: &'a Admitted,
    wanted: Vec<Wanted<'a>>,
    freshness: Freshness,
    limits: Limits,
    fetcher: &'a Fetcher,
    renders: &'a Turns,
}

/// An error, and the index of the source that it came from.
struct Failure {
    source: usize,
    error: SourceError,
}

type Step<T> = fn(&[Job], &Limits, Deadline) -> Result<T, Failure>;

impl Work<'_> {
    async fn open(&self) -> Result<Vec<Input>, Failure> {
        let opening = self.wanted.iter().enumerate().map(|(source, wanted)| async move {
            let opened = self.fetcher.open(self.admitted, *wanted, self.freshness).await;
            let (revision, snapshot) = opened.map_err(|error| Failure { source, error })?;
            Ok(Input { spec: self.admitted.sources()[source].spec().clone(), revision, snapshot })
        });
        // Waiting for all makes the error that of the first source, not of the fastest.
        join_all(opening).await.into_iter().collect()
    }

    /// Tells whether another attempt would start from a new copy.
    fn heal(&self, failure: &Failure) -> bool {
        let is_damaged = matches!(failure.error, SourceError::Damaged(_));
        if is_damaged {
            self.fetcher.replace_damaged(self.admitted, self.wanted[failure.source]);
        }
        is_damaged
    }

    async fn with_jobs<T: Send + 'static>(&self, step: Step<T>) -> Result<T, SourceError> {
        match self.attempt(step).await {
            Err(failure) if self.heal(&failure) => self.attempt(step).await,
            result => result,
        }
        .map_err(|failure| failure.error)
    }

    async fn attempt<T: Send + 'static>(&self, step: Step<T>) -> Result<T, Failure> {
        let inputs = self.open().await?;
        let app = self.admitted.app().instance_name(self.admitted.control_namespace());
        let limits = self.limits;
        let turn = self.renders.take(self.admitted.project().name(), Priority::Normal).await;
        blocking(move || {
            let (_turn, deadline) = (turn, Deadline::start());
            let jobs = inputs.iter().enumerate().map(|(source, input)| {
                Job::prepare(input, &app, deadline).map_err(|error| Failure { source, error })
            });
            step(&jobs.collect::<Result<Vec<_>, _>>()?, &limits, deadline)
        })
        .await
    }
}

fn key_of(jobs: &[Job]) -> ContentKey {
    let mut key = KeyBuilder::default();
    jobs.iter().for_each(|job| job.add_to_key(&mut key));
    key.finish()
}

fn run_jobs(jobs: &[Job], limits: &Limits, deadline: Deadline) -> Result<Rendered, Failure> {
    let mut output = Output::new(limits);
    for (source, job) in jobs.iter().enumerate() {
        output.source_index = source;
        job.run(limits, deadline, &mut output).map_err(|error| Failure { source, error })?;
    }
    let source_types = jobs.iter().map(Job::source_type).collect();
    Ok(Rendered { key: key_of(jobs), manifests: output.manifests, source_types })
}
