//! How fast a settled controller answers a manual edit and a commit.

use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bulkhead_sandbox::{Client, ControlPlane, DEADLINE, Object, Scratch};
use futures::StreamExt;
use futures::stream::BoxStream;
use serde::Serialize;
use serde_json::{Value, json};

use super::requests::{Requests, until_quiet};
use super::tool::Tool;
use super::usage::{ended_children_cpu_seconds, family_cpu_seconds};
use super::workload::{FIRST_RELEASE, Workload};
use crate::tenant;

const DRIFT_TRIALS: usize = 11;
const COMMIT_TRIALS: usize = 5;

/// Medians. The time runs from the answer to the edit until a watch shows the repair.
#[derive(Serialize)]
pub struct Drift {
    pub milliseconds: f64,
    pub bare_write_milliseconds: f64,
}

/// Medians. The time runs from sending the notice until a watch shows the change.
#[derive(Serialize)]
pub struct Commit {
    pub notice: &'static str,
    pub milliseconds: f64,
    /// With one render, if the workload has a tool.
    pub bare_fetch_and_write_milliseconds: f64,
    pub writes: f64,
    /// This and the next are means, since the kernel reports CPU time in steps of 10 ms.
    pub controller_cpu_milliseconds: f64,
    pub bare_tool_cpu_milliseconds: Option<f64>,
}

/// Each trial changes another app, and is followed by its bare counterpart.
pub struct Trials<'a> {
    pub plane: &'a ControlPlane,
    pub workload: &'a Workload,
    pub tool: Option<&'a Tool>,
    /// Its process id.
    pub controller: u32,
    pub server_address: &'a str,
}

impl Trials<'_> {
    pub async fn drift(&self) -> Result<Drift> {
        let (mut repairs, mut writes) = (Vec::new(), Vec::new());
        for (trial, app) in self.workload.apps().cycle().take(DRIFT_TRIALS).enumerate() {
            let mut release = Release::watch(self.admin(), &app).await?;
            self.admin().patch(&release.object, &json!({"data": {"release": "edited"}})).await?;
            let start = Instant::now();
            release.until("edited").await?;
            release.until(FIRST_RELEASE).await?;
            repairs.push(milliseconds(start));
            until_quiet(self.plane).await?;
            writes.push(self.bare_write(&format!("drift-{trial}")).await?);
        }
        Ok(Drift { milliseconds: median(repairs), bare_write_milliseconds: median(writes) })
    }

    pub async fn commits(&self) -> Result<Commit> {
        let (repo, clone) = (&self.workload.repo, Scratch::new()?);
        git(&clone, &["clone", "--bare", repo.url(), "."])?;
        let has_server = TcpStream::connect(self.server_address).is_ok();
        let (mut rollouts, mut bare, mut writes) = (Vec::new(), Vec::new(), Vec::new());
        let (controller_cpu, mut tool_cpu) = (family_cpu_seconds(self.controller)?, 0.0);
        for (trial, app) in self.workload.apps().cycle().take(COMMIT_TRIALS).enumerate() {
            let (name, before) = (format!("commit-{trial}"), repo.git(&["rev-parse", "HEAD"])?);
            let file = self.workload.write(&app, &name)?;
            let push = push_event(repo.url(), &before, &repo.commit(&name)?, &file);
            let mut release = Release::watch(self.admin(), &app).await?;

            let (log, start) = (self.plane.audit().from_now()?, Instant::now());
            if has_server {
                self.post_webhook(&push)?;
            } else {
                tenant::refresh(self.admin(), &app).await?;
            }
            release.until(&name).await?;
            rollouts.push(milliseconds(start));
            until_quiet(self.plane).await?;
            writes.push(Requests::read(&log)?.writes as f64);

            let start = Instant::now();
            // Before the fetch, whose server processes are our children too.
            if let Some(tool) = self.tool {
                let before = ended_children_cpu_seconds()?;
                tool.render(self.workload, &app)?;
                tool_cpu += ended_children_cpu_seconds()? - before;
            }
            git(&clone, &["fetch", "origin", "main:main"])?;
            bare.push(milliseconds(start) + self.bare_write(&name).await?);
        }
        let mean = |seconds: f64| seconds * 1000.0 / COMMIT_TRIALS as f64;
        Ok(Commit {
            notice: if has_server { "push webhook" } else { "refresh annotation" },
            milliseconds: median(rollouts),
            bare_fetch_and_write_milliseconds: median(bare),
            writes: median(writes),
            controller_cpu_milliseconds: mean(
                family_cpu_seconds(self.controller)? - controller_cpu,
            ),
            bare_tool_cpu_milliseconds: self.tool.map(|_| mean(tool_cpu)),
        })
    }

    fn admin(&self) -> &Client {
        &self.plane.admin().client
    }

    /// Times one apply that changes a ConfigMap.
    async fn bare_write(&self, value: &str) -> Result<f64> {
        let probe = Object::config_map("default", "probe").with(json!({"data": {"value": value}}));
        let start = Instant::now();
        self.admin().apply_object(&probe).await?;
        Ok(milliseconds(start))
    }

    fn post_webhook(&self, push: &Value) -> Result<()> {
        let config = ureq::config::Config::builder().proxy(None).timeout_global(Some(DEADLINE));
        let url = format!("http://{}/api/webhook", self.server_address);
        let request = config.build().new_agent().post(&url).content_type("application/json");
        let sent = request.header("X-GitHub-Event", "push").send(push.to_string());
        sent.map(drop).with_context(|| format!("cannot post to {url}"))
    }
}

/// The part of GitHub's push event that says what changed.
fn push_event(repo_url: &str, before: &str, after: &str, file: &str) -> Value {
    json!({
        "ref": "refs/heads/main",
        "before": before,
        "after": after,
        "repository": {
            "html_url": repo_url.trim_end_matches(".git"),
            "clone_url": repo_url,
            "default_branch": "main",
        },
        "commits": [{"id": after, "added": [], "modified": [file], "removed": []}],
    })
}

/// A watch on the release that an app's ConfigMap names.
struct Release {
    object: Object,
    events: BoxStream<'static, serde_json::Result<Value>>,
}

impl Release {
    async fn watch(client: &Client, app: &Object) -> Result<Self> {
        let object = Object::config_map(&app.namespace, &app.name);
        let mut events = client.watch(&object).await?.boxed();
        // The present state comes first, and shows that the watch is running.
        events.next().await;
        Ok(Self { object, events })
    }

    async fn until(&mut self, release: &str) -> Result<()> {
        let seen = async {
            while let Some(event) = self.events.next().await {
                if event?["object"]["data"]["release"] == release {
                    return Ok(());
                }
            }
            bail!("the watch ended")
        };
        let seen = tokio::time::timeout(DEADLINE, seen).await;
        seen.with_context(|| format!("{} never had the release {release}", self.object))?
    }
}

fn git(folder: &Scratch, arguments: &[&str]) -> Result<()> {
    let mut git = Command::new("git");
    git.current_dir(folder.path()).env("no_proxy", "*").args(["-c", "maintenance.auto=false"]);
    let output = git.args(arguments).output()?;
    ensure!(output.status.success(), "git failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn milliseconds(since: Instant) -> f64 {
    since.elapsed().div_duration_f64(Duration::from_millis(1))
}

/// Of an odd number of samples.
fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
