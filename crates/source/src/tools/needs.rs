//! What a planner finds that it needs from elsewhere.
//!
//! Planners do not wait for the network. They note a need and plan on without it; the needs are
//! then met together, and the app is planned again.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use bulkhead_policy::RepoUrl;
use hashlink::LruCache;
use parking_lot::Mutex;

use super::{Action, Input};
use crate::key::KeyBuilder;
use crate::snapshot::Snapshot;
use crate::{ContentKey, Revision, SourceError};

const MAX_NEEDS: usize = 200;

pub(crate) enum Need {
    /// A repository, or a chart in one.
    Tree { url: RepoUrl, chart: Option<String>, revision: String },
    /// A chart in the repository whose Secret has this name.
    NamedChart { repository: String, chart: String, version: String },
    /// The file at a URL.
    File { url: RepoUrl, query: Option<String> },
    /// What a command prints.
    Output(Arc<Action>),
}

#[derive(Clone)]
pub(crate) enum Answer {
    Tree(Snapshot),
    Bytes(Arc<[u8]>),
}

impl Need {
    fn key(&self) -> ContentKey {
        let mut key = KeyBuilder::default();
        match self {
            Self::Tree { url, chart, revision } => {
                key.add("tree").add(url.fetch_url()).add(revision).add_all(chart)
            }
            Self::NamedChart { repository, chart, version } => {
                key.add("named").add(repository).add(chart).add(version)
            }
            Self::File { url, query } => key.add("file").add(url.fetch_url()).add_all(query),
            Self::Output(action) => return action.key(),
        };
        key.finish()
    }
}

/// The needs of one app, met and open.
#[derive(Default)]
pub(crate) struct Needs {
    met: Mutex<HashMap<ContentKey, Option<Answer>>>,
    open: Mutex<Vec<Need>>,
}

impl Needs {
    fn ask(&self, need: Need) -> Result<Option<Answer>, SourceError> {
        let mut met = self.met.lock();
        if met.len() > MAX_NEEDS {
            let problem = format!("it uses more than {MAX_NEEDS} remote bases, charts and files");
            return Err(SourceError::invalid("path", problem + "; split the app"));
        }
        let answer = met.entry(need.key()).or_insert_with(|| {
            self.open.lock().push(need);
            None
        });
        Ok(answer.clone())
    }

    pub(super) fn tree(&self, need: Need) -> Result<Option<Snapshot>, SourceError> {
        Ok(if let Some(Answer::Tree(tree)) = self.ask(need)? { Some(tree) } else { None })
    }

    pub(super) fn bytes(&self, need: Need) -> Result<Option<Arc<[u8]>>, SourceError> {
        Ok(if let Some(Answer::Bytes(bytes)) = self.ask(need)? { Some(bytes) } else { None })
    }

    /// The needs that the last plan went without. If there are any, that plan is void.
    pub fn take_open(&self) -> Vec<Need> {
        std::mem::take(&mut self.open.lock())
    }

    pub fn meet(&self, need: &Need, answer: Answer) {
        self.met.lock().insert(need.key(), Some(answer));
    }
}

/// When each revision was first planned. What it names by a branch or a range is looked up once
/// after that, for all of its apps.
pub(crate) struct FirstSeen(Mutex<LruCache<Revision, Instant>>);

impl FirstSeen {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(4096)))
    }

    pub fn latest(&self, inputs: &[Input]) -> Instant {
        let (mut seen, now) = (self.0.lock(), Instant::now());
        let moment = |input: &Input| {
            let moment = seen.get(&input.revision).copied().unwrap_or(now);
            seen.insert(input.revision.clone(), moment);
            moment
        };
        inputs.iter().map(moment).max().unwrap_or(now)
    }
}
