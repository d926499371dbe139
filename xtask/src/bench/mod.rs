//! Measures a controller beside a bare client.

mod fleet;
mod latency;
mod report;
mod requests;
mod tool;
mod usage;
mod workload;

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use bulkhead_sandbox::{AuditLog, Client, ControlPlane, GitServer, Object};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use self::fleet::Fleet;
use self::latency::Trials;
use self::report::{Phase, Report};
use self::requests::{Requests, until_quiet};
use self::tool::{ColdRenders, Tool};
use self::workload::{Layout, Workload};
use crate::platform::{self, Controller};
use crate::{cargo, tenant};

/// How many requests the bare client has in flight.
const CONCURRENCY: usize = 16;

#[derive(clap::Args)]
pub struct Options {
    /// How many Applications to sync
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..))]
    apps: u16,
    /// How the repository describes each app
    #[arg(long, value_enum, default_value_t = Layout::Plain)]
    workload: Layout,
    /// Measure this `bulkhead` instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// Measure the controller that this shell command runs; KUBECONFIG is set for it
    #[arg(long, conflicts_with = "binary")]
    command: Option<String>,
    /// Install the CRDs in this folder instead of Bulkhead's
    #[arg(long, value_name = "DIR")]
    crds: Option<PathBuf>,
    /// Give every Application this sync option; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    sync_option: Vec<String>,
    /// How long to observe the settled controller
    #[arg(long, default_value_t = 30, value_name = "SECONDS")]
    settled: u64,
    /// Print the figures as JSON
    #[arg(long)]
    json: bool,
    /// Skip the release builds, to try the benchmark out; its times then mean little
    #[arg(long)]
    debug: bool,
}

pub async fn run(mut options: Options) -> Result<()> {
    // A slow bare client would flatter every ratio.
    if cfg!(debug_assertions) && !options.debug {
        return Err(cargo::restart_optimised());
    }
    if options.command.is_none() && options.binary.is_none() {
        options.binary = Some(cargo::build_bulkhead()?);
    }
    let git = GitServer::start()?;
    let workload = Workload::commit(git.repo("fleet")?, options.apps.into(), options.workload)?;
    eprintln!("Applying {} apps with the bare client", options.apps);
    let bare_seconds = bare_client(&workload).await?;
    eprintln!("That took {bare_seconds:.1} s");
    let tool = Tool::of(workload.layout)?;
    let mut renders = None;
    if let Some(tool) = &tool {
        eprintln!("Rendering every app with the bare tool");
        let bare_tool_cpu_seconds = tool.render_all(&workload)?;
        eprintln!("Syncing the same objects from plain files");
        let plain = Workload::commit(git.repo("plain")?, workload.size, Layout::Plain)?;
        let plain_controller_cpu_seconds = cpu_until_synced(&options, &plain).await?;
        renders = Some(ColdRenders { bare_tool_cpu_seconds, plain_controller_cpu_seconds });
    }
    let report =
        Report { renders, ..measure(&options, &workload, tool.as_ref(), bare_seconds).await? };
    if options.json {
        let mut figures = serde_json::to_value(&report)?;
        figures["targets"] = serde_json::to_value(report.targets())?;
        println!("{figures:#}");
    } else {
        print!("{report}");
    }
    Ok(())
}

/// Applies every object once, on a control plane of its own: the work that its Deployments leave
/// for kube-controller-manager would otherwise slow the controller's run.
async fn bare_client(workload: &Workload) -> Result<f64> {
    let plane = ControlPlane::start()?;
    let client = plane.controller().client.clone();
    for tenant in workload.tenants() {
        client.apply_object(&Object::namespace(&tenant).with(json!({}))).await?;
    }
    let objects = workload.objects()?;
    let start = Instant::now();
    apply_all(&client, &objects).await?;
    Ok(start.elapsed().as_secs_f64())
}

async fn apply_all(client: &Client, objects: &[Value]) -> Result<()> {
    let applies = stream::iter(objects).map(|object| client.apply_object(object));
    Ok(applies.buffer_unordered(CONCURRENCY).try_for_each(async |_| Ok(())).await?)
}

async fn prepare(options: &Options, workload: &Workload) -> Result<ControlPlane> {
    let plane = ControlPlane::start()?;
    let admin = &plane.admin().client;
    platform::install(admin, options.crds.as_deref()).await?;
    // For 5 s after a CRD is established, the API server delays each creation of its kind by 2 s.
    let crds_settled = tokio::time::sleep(Duration::from_secs(6));
    for tenant in workload.tenants() {
        tenant::admit(admin, &tenant, workload.repo.url()).await?;
    }
    let mut apps: Vec<_> =
        workload.apps().map(|app| tenant::application(&app, workload.repo.url())).collect();
    if !options.sync_option.is_empty() {
        for app in &mut apps {
            app["spec"]["syncPolicy"]["syncOptions"] = json!(options.sync_option);
        }
    }
    apply_all(admin, &apps).await?;
    crds_settled.await;
    Ok(plane)
}

fn controller_command(options: &Options, plane: &ControlPlane) -> Command {
    if let Some(binary) = &options.binary {
        return platform::bulkhead(binary, plane);
    }
    let mut shell = Command::new("sh");
    shell.arg("-c").args(&options.command);
    shell
}

async fn cpu_until_synced(options: &Options, workload: &Workload) -> Result<f64> {
    let plane = prepare(options, workload).await?;
    let mut fleet = Fleet::watch(&plane.admin().client, workload.size).await?;
    let mut controller = Controller::start(controller_command(options, &plane), &plane)?;
    controller.supervise(fleet.until_synced()).await?;
    usage::family_cpu_seconds(controller.process.id())
}

async fn measure(
    options: &Options,
    workload: &Workload,
    tool: Option<&Tool>,
    bare_seconds: f64,
) -> Result<Report> {
    let plane = prepare(options, workload).await?;
    let mut fleet = Fleet::watch(&plane.admin().client, workload.size).await?;
    let mut command = controller_command(options, &plane);
    if let Some(tool) = tool {
        command.env("PATH", tool.search_path()?);
    }

    eprintln!("Starting the controller");
    let start = Meter::start(&plane, None)?;
    let mut controller = Controller::start(command, &plane)?;
    let (id, server_address) = (controller.process.id(), controller.server_address.clone());
    let measurements = async {
        fleet.until_synced().await?;
        let until_synced = start.read(id)?;
        eprintln!("All Synced after {:.1} s; waiting until all are Healthy", until_synced.seconds);
        fleet.until_healthy().await?;
        drop(fleet);
        until_quiet(&plane).await?;
        let until_settled = start.read(id)?;
        workload.verify(&plane.admin().client).await?;

        eprintln!("Observing the settled controller for {} s", options.settled);
        let meter = Meter::start(&plane, Some(id))?;
        tokio::time::sleep(Duration::from_secs(options.settled)).await;
        let settled = meter.read(id)?;

        eprintln!("Timing drift and commits");
        let trials = Trials {
            plane: &plane,
            workload,
            tool,
            controller: id,
            server_address: &server_address,
        };
        let (drift, commit) = (trials.drift().await?, trials.commits().await?);
        Ok(Report {
            apps: workload.size,
            workload: workload.layout,
            optimised: !cfg!(debug_assertions),
            bare_seconds,
            peak_memory_mib: usage::peak_memory_mib(id)?,
            until_synced,
            until_settled,
            settled,
            drift,
            commit,
            renders: None,
        })
    };
    controller.supervise(measurements).await
}

/// The readings at the start of a phase.
struct Meter {
    audit: AuditLog,
    api_server: u32,
    controller_cpu: f64,
    api_server_cpu: f64,
    harness_cpu: f64,
    start: Instant,
}

impl Meter {
    fn start(plane: &ControlPlane, controller: Option<u32>) -> Result<Self> {
        Ok(Self {
            audit: plane.audit().from_now()?,
            api_server: plane.api_server_id(),
            controller_cpu: controller.map_or(Ok(0.0), usage::family_cpu_seconds)?,
            api_server_cpu: usage::own_cpu_seconds(plane.api_server_id())?,
            harness_cpu: usage::own_cpu_seconds(std::process::id())?,
            start: Instant::now(),
        })
    }

    fn read(&self, controller: u32) -> Result<Phase> {
        Ok(Phase {
            seconds: self.start.elapsed().as_secs_f64(),
            api_server_cpu_seconds: usage::own_cpu_seconds(self.api_server)? - self.api_server_cpu,
            harness_cpu_seconds: usage::own_cpu_seconds(std::process::id())? - self.harness_cpu,
            controller_cpu_seconds: usage::family_cpu_seconds(controller)? - self.controller_cpu,
            requests: Requests::read(&self.audit)?,
        })
    }
}
