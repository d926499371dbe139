//! One call on behalf of one app: opens its sources, plans them, and runs what was planned.

use std::sync::Arc;
use std::time::Instant;

use bulkhead_fair::Priority;
use bulkhead_policy::{Admitted, RepoUrl};
use futures::future::join_all;
use parking_lot::Mutex;

use crate::fetch::Wanted;
use crate::key::KeyBuilder;
use crate::limits::Deadline;
use crate::tool::{Job, Output};
use crate::tools::{Answer, Capabilities, Context, Input, Need, Needs};
use crate::version::Version;
use crate::{
    ContentKey, Freshness, RenderRequest, Rendered, Revision, SourceError, Sources, ToolError,
    blocking,
};

pub(crate) struct Work<'a> {
    sources: &'a Sources,
    admitted: &'a Admitted,
    wanted: Vec<Wanted<'a>>,
    /// The remote bases and charts that were opened: repository, chart and revision.
    borrowed: Mutex<Vec<(RepoUrl, Option<String>, String)>>,
}

/// An error, and the index of the source that it came from.
struct Failure {
    source: usize,
    error: SourceError,
}

fn in_source(source: usize) -> impl Fn(SourceError) -> Failure {
    move |error| Failure { source, error }
}

struct Plan {
    context: Arc<Context>,
    jobs: Vec<Job>,
    key: ContentKey,
}

impl<'a> Work<'a> {
    pub fn new(
        sources: &'a Sources,
        admitted: &'a Admitted,
        revisions: Option<&'a [Revision]>,
    ) -> Result<Self, SourceError> {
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
        let wanted = wanted.collect::<Result<_, _>>()?;
        Ok(Self { sources, admitted, wanted, borrowed: Mutex::default() })
    }

    pub async fn resolve(&self, freshness: Freshness) -> Result<Vec<Revision>, SourceError> {
        let inputs = self.healing(|| self.open(freshness)).await?;
        Ok(inputs.into_iter().map(|input| input.revision).collect())
    }

    pub async fn key(&self, request: &RenderRequest<'_>) -> Result<ContentKey, SourceError> {
        Ok(self.healing(|| self.plan(request)).await?.key)
    }

    pub async fn render(&self, request: &RenderRequest<'_>) -> Result<Rendered, SourceError> {
        self.healing(|| async { self.run(self.plan(request).await?, request.hard).await }).await
    }

    /// Tries once more, from new copies, if a copy turns out to be damaged.
    async fn healing<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T, SourceError> {
        let source = match attempt().await {
            Err(Failure { source, error: SourceError::Damaged(_) }) => source,
            result => return result.map_err(|failure| failure.error),
        };
        let replace = |wanted: Wanted| self.sources.fetcher.replace_damaged(self.admitted, wanted);
        let lends = |index: usize| !self.admitted.sources()[index].spec().r#ref.is_empty();
        let read = (0..self.wanted.len()).filter(|&index| index == source || lends(index));
        read.for_each(|index| replace(self.wanted[index]));
        for (url, chart, revision) in self.borrowed.lock().iter() {
            replace(Wanted::new(url, chart.as_deref(), revision));
        }
        attempt().await.map_err(|failure| failure.error)
    }

    async fn open(&self, freshness: Freshness) -> Result<Vec<Input>, Failure> {
        let opening = self.wanted.iter().enumerate().map(|(source, wanted)| async move {
            let local = self.sources.local.as_ref().and_then(|local| local.open(wanted));
            let opened = match local {
                Some(opened) => Ok(opened),
                None => self.sources.fetcher.open(self.admitted, *wanted, freshness).await,
            };
            let (revision, snapshot) = opened.map_err(in_source(source))?;
            Ok(Input { revision, snapshot })
        });
        // Waiting for all makes the error that of the first source, not of the fastest.
        join_all(opening).await.into_iter().collect()
    }

    async fn plan(&self, request: &RenderRequest<'_>) -> Result<Plan, Failure> {
        let inputs = self.open(Freshness::Cached).await?;
        let first_seen = self.sources.first_seen.latest(&inputs);
        let freshness = Freshness::After(if request.hard { Instant::now() } else { first_seen });
        let context = Arc::new(Context {
            admitted: self.admitted.clone(),
            inputs,
            capabilities: Capabilities::of(request.catalog),
            config: self.sources.config.read().clone(),
            needs: Needs::default(),
        });
        loop {
            let planned = context.clone();
            let plan = self.in_turn(move |deadline| Plan::new(planned, deadline)).await;
            let needs = context.needs.take_open();
            if needs.is_empty() {
                return plan;
            }
            let meeting =
                needs.iter().map(|need| self.meet(need, &context, freshness, request.hard));
            for (need, answer) in needs.iter().zip(join_all(meeting).await) {
                context.needs.meet(need, answer.map_err(in_source(0))?);
            }
        }
    }

    async fn meet(
        &self,
        need: &Need,
        context: &Arc<Context>,
        freshness: Freshness,
        hard: bool,
    ) -> Result<Answer, SourceError> {
        let fetcher = &self.sources.fetcher;
        let (url, chart, revision) = match need {
            Need::Tree { url, chart, revision } => (url.clone(), chart.clone(), revision),
            Need::NamedChart { repository, chart, version } => {
                let problem =
                    format!("no repository of the app is called `{repository}`; write its URL");
                let url = fetcher.repository_named(self.admitted, repository);
                (url.ok_or(ToolError::file("Chart.yaml", problem))?, Some(chart.clone()), version)
            }
            Need::File { url, query } => {
                let bytes = fetcher.file(self.admitted, url, query.as_deref(), freshness).await?;
                return Ok(Answer::Bytes(bytes));
            }
            Need::Output(action) => {
                let output = self.sources.runner.output(action.clone(), context, hard).await?;
                return Ok(Answer::Bytes(output.into()));
            }
        };
        self.borrowed.lock().push((url.clone(), chart.clone(), revision.clone()));
        let pass_credentials = self.wanted.iter().any(|wanted| wanted.pass_credentials);
        let wanted = Wanted { pass_credentials, ..Wanted::new(&url, chart.as_deref(), revision) };
        // A released version of a chart does not change, and an index can be large.
        let is_released = chart.is_some()
            && revision.matches('.').count() > 1
            && Version::parse(revision).is_some();
        let freshness = if is_released && !hard { Freshness::Cached } else { freshness };
        Ok(Answer::Tree(fetcher.open(self.admitted, wanted, freshness).await?.1))
    }

    async fn run(&self, plan: Plan, hard: bool) -> Result<Rendered, Failure> {
        let Plan { context, jobs, key } = plan;
        let limits = *self.sources.limits.read();
        let source_types: Vec<_> = jobs.iter().map(|job| job.source_type).collect();
        let tool_bytes =
            jobs.iter().any(|job| job.action.is_some()).then(|| context.config.output_bytes());
        let mut output = Output::new(limits.output_bytes().max(tool_bytes.unwrap_or(0)));
        // One after another, so that memory holds the text of one tool at a time.
        for (source, job) in jobs.into_iter().enumerate() {
            let printed = match job.action.clone() {
                Some(action) => self.sources.runner.output(action, &context, hard).await,
                None => Ok(Vec::new()),
            };
            let printed = printed.map_err(in_source(source))?;
            output.source_index = source;
            let read = move |deadline| job.read(&printed, &limits, deadline, output);
            output = self.in_turn(read).await.map_err(in_source(source))?;
        }
        Ok(Rendered { key, manifests: output.manifests, source_types })
    }

    async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce(Deadline) -> T + Send + 'static,
    ) -> T {
        let turn = self.sources.reads.take(self.admitted.project().name(), Priority::Normal).await;
        // The turn ends once the thread is free again, or the next one would start another thread.
        let (done, _turn) = blocking(move || (work(Deadline::start()), turn)).await;
        done
    }
}

impl Plan {
    fn new(context: Arc<Context>, deadline: Deadline) -> Result<Self, Failure> {
        let prepare = |index| Job::prepare(&context, index, deadline).map_err(in_source(index));
        let jobs: Vec<_> = (0..context.inputs.len()).map(prepare).collect::<Result<_, _>>()?;
        let mut key = KeyBuilder::default();
        jobs.iter().for_each(|job| job.add_to_key(&mut key));
        Ok(Self { context, jobs, key: key.finish() })
    }
}
