//! Gets the output of an action: from an earlier run, or from a confined process.

use std::ffi::OsString;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use bulkhead_confine::{Error, Finished, Task};
use bulkhead_fair::{Priority, Turns};
use bulkhead_policy::Admitted;
use regex::bytes::Regex;
use tokio::runtime::Handle;

use super::action::Command;
use super::products::Products;
use super::{Action, Config, Context, ToolError, redact};
use crate::key::KeyBuilder;
use crate::scratch::Scratch;
use crate::{ContentKey, SourceError, blocking};

pub(crate) struct Runner {
    scratch: Arc<Scratch>,
    products: Products,
    turns: Turns,
    runs: AtomicU64,
}

/// The keys under which an output is kept.
#[derive(Clone, Copy)]
struct Shelves {
    shared: ContentKey,
    /// For an output with a Secret that may have been invented for this app.
    own: ContentKey,
    /// Projects do not wait for each other's turns.
    queue: ContentKey,
}

impl Shelves {
    fn of(action: &Action, admitted: &Admitted) -> Self {
        let (key, app) = (action.key(), admitted.app());
        let scoped = |scope: &[&str]| {
            let mut scoped = KeyBuilder::default();
            scoped.add(key.as_bytes()).add_all(scope);
            scoped.finish()
        };
        let (project, server) = (admitted.project().name(), &*admitted.cluster().server);
        let queue = scoped(&[project, &app.namespace]);
        let own = scoped(&[project, &app.namespace, &app.name, server]);
        Self { shared: if action.may_invent { queue } else { key }, own, queue }
    }
}

impl Runner {
    pub fn new(scratch: Arc<Scratch>, turns: Turns) -> Self {
        Self { scratch, products: Products::default(), turns, runs: AtomicU64::new(0) }
    }

    pub fn runs(&self) -> u64 {
        self.runs.load(Ordering::Relaxed)
    }

    /// The action was planned from snapshots that the app itself opened, so an output that another
    /// app left tells it nothing that it could not render.
    pub async fn output(
        self: &Arc<Self>,
        action: Arc<Action>,
        context: &Arc<Context>,
        hard: bool,
    ) -> Result<Vec<u8>, SourceError> {
        static SECRET: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?-u)\bSecret\b").expect("a valid pattern"));
        let shelves = Shelves::of(&action, &context.admitted);
        let first = self.products.queue(shelves.queue).await;
        let (runner, reader, context) = (self.clone(), self.clone(), context.clone());
        let earlier =
            move || [shelves.own, shelves.shared].iter().find_map(|key| reader.products.get(key));
        if !hard && let Some(output) = blocking(earlier).await {
            return Ok(output);
        }
        let turn = self.turns.take(context.admitted.project().name(), Priority::Normal).await;
        blocking(move || {
            let _held = (first, turn);
            let output = runner.run(&action, &context)?;
            let is_own = action.may_invent && SECRET.is_match(&output);
            let key = if is_own { shelves.own } else { shelves.shared };
            let kept =
                runner.products.put(key, &output, &runner.scratch, context.config.cache_bytes);
            kept.map_err(SourceError::cache)?;
            Ok(output)
        })
        .await
    }

    fn run(&self, action: &Action, context: &Context) -> Result<Vec<u8>, SourceError> {
        let (config, wording) = (&*context.config, &action.wording);
        let (tool, subject) = (|| wording.tool.clone(), || wording.subject.clone());
        let stopped = |cause| ToolError::Stopped { tool: tool(), subject: subject(), cause };
        let folder = self.scratch.folder().map_err(SourceError::cache)?;
        let root = folder.path().canonicalize().map_err(SourceError::cache)?;
        let mode = if action.may_run_files { 0o755 } else { 0o644 };
        if !action.layout.write(&root, mode, config.limits.disk_bytes)? {
            return Err(stopped(Error::Disk(config.limits.disk_bytes)).into());
        }
        if action.may_write {
            std::fs::create_dir(root.join("home")).map_err(SourceError::cache)?;
        }
        self.runs.fetch_add(1, Ordering::Relaxed);
        let may_go_unconfined = context.admitted.in_control_namespace() || config.allows_unconfined;
        let mut output = Vec::new();
        for command in &action.commands {
            let task = task(action, command, &root, config);
            let finished = Handle::current().block_on(finish(task, config, may_go_unconfined));
            let finished = finished.map_err(stopped)?;
            if !finished.status.success() {
                // From 126 on, a shell says that a program was missing, forbidden or killed.
                if action.is_question && finished.status.code().is_some_and(|code| code < 126) {
                    return Ok(Vec::new());
                }
                let lines = redact::useful_lines(&finished, action, &root);
                return Err(ToolError::Failed { tool: tool(), subject: subject(), lines }.into());
            }
            output = finished.output;
        }
        Ok(output)
    }
}

async fn finish(task: Task, config: &Config, may_go_unconfined: bool) -> Result<Finished, Error> {
    match task.run(&config.limits).await {
        Err(Error::Unavailable(_)) if may_go_unconfined => {
            Task { grants: None, ..task }.run(&config.limits).await
        }
        finished => finished,
    }
}

fn task(action: &Action, command: &Command, root: &Path, config: &Config) -> Task {
    let mut grants = action.grants.clone();
    if action.may_run_files { &mut grants.run } else { &mut grants.read }.push(root.to_owned());
    grants.write = action.may_write.then(|| root.to_owned());
    let home = OsString::from(root.join("home"));
    let own = [
        ("HOME", home.clone()),
        ("TMPDIR", home),
        // The tools are short-lived Go programs, which spend much of their time collecting garbage.
        ("GOGC", "400".into()),
        // Renders run side by side, one to a core.
        ("GOMAXPROCS", "1".into()),
        ("GOMEMLIMIT", (config.limits.memory_bytes / 2).to_string().into()),
    ];
    let given = action.variables.iter().map(|(name, value)| (name.into(), value.into()));
    Task {
        program: command.program.clone(),
        arguments: command.arguments.iter().map(OsString::from).collect(),
        variables: own.into_iter().map(|(name, value)| (name.into(), value)).chain(given).collect(),
        directory: root.join(&action.directory),
        grants: Some(grants),
    }
}
