//! `bulkhead run`: starts components in one process.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::Context;
use bulkhead_cluster::{Cluster, follow_settings};
use bulkhead_server::{Hints, Server, follow_relayed};
use bulkhead_source::Sources;
use clap::{Args, ValueEnum};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;

#[derive(Args)]
pub(crate) struct Arguments {
    /// What to run. The default is everything.
    components: Vec<Component>,
    /// The cluster. The default is the one that kubectl would use, or else the Pod's.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The control namespace, which holds the settings and the AppProjects.
    #[arg(long, short, env = "BULKHEAD_NAMESPACE", default_value = "argocd")]
    namespace: String,
    /// Where fetched repositories are kept. The default is ~/.cache/bulkhead.
    #[arg(long, env = "BULKHEAD_CACHE_DIR", value_name = "FOLDER")]
    cache_dir: Option<PathBuf>,
    /// Where the server listens. Port 0 picks a free one.
    #[arg(long, env = "BULKHEAD_SERVER_ADDRESS", value_name = "HOST:PORT")]
    #[arg(default_value = "0.0.0.0:8080")]
    server_address: String,
    /// What to log, such as `debug` or `info,bulkhead_source=debug`.
    #[arg(long, env = "BULKHEAD_LOG", value_name = "FILTER", default_value = "info")]
    log: String,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Component {
    /// Syncs Applications.
    Controller,
    /// Compiles AppProjects into RBAC.
    Operator,
    /// Takes push webhooks.
    Server,
}

impl Arguments {
    fn wants(&self, component: Component) -> bool {
        self.components.is_empty() || self.components.contains(&component)
    }
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<()> {
    // The client library would log the bodies of failed answers, which can quote a Secret.
    let filter = EnvFilter::try_new(format!("{},kube_client=off", arguments.log))
        .context("cannot read --log")?;
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    crate::heap::return_memory_at_once();
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        // All state is in the cluster, so stopping at any moment is as safe as a crash.
        tokio::select! {
            outcome = serve(arguments) => outcome,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        }
    });
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    outcome
}

async fn serve(arguments: Arguments) -> anyhow::Result<()> {
    let cache_dir =
        arguments.cache_dir.clone().or_else(|| Some(std::env::home_dir()?.join(".cache/bulkhead")));
    let sources = Sources::new(cache_dir.context("there is no home folder; pass --cache-dir")?);
    let cluster = Cluster::connect(arguments.kubeconfig.as_deref()).await?;
    let settings = follow_settings(&cluster.client, &arguments.namespace).await;
    let mut components = JoinSet::new();
    let (client, namespace, hinted) = (&cluster.client, &arguments.namespace, sources.clone());
    let hint = move |url: &_| hinted.hint(url);
    if arguments.wants(Component::Server) {
        let server = Server::bind(&arguments.server_address).await?;
        let hints = match arguments.wants(Component::Controller) {
            true => Hints::direct(hint.clone()),
            false => Hints::relayed(client.clone(), namespace.clone()),
        };
        components.spawn(server.run(client.clone(), settings.clone(), hints));
    }
    if arguments.wants(Component::Operator) {
        let (first_pass, compiled) = oneshot::channel();
        components.spawn(bulkhead_operator::run(
            cluster.clone(),
            arguments.namespace.clone(),
            first_pass,
            CancellationToken::new(),
        ));
        // Syncs would only wait for their projects' RBAC.
        compiled.await.context("the operator stopped")?;
    }
    if arguments.wants(Component::Controller) {
        components.spawn(bulkhead_credentials::follow(client, namespace, sources.clone()).await);
        components.spawn(follow_relayed(client.clone(), namespace.clone(), hint));
        components.spawn(bulkhead_controller::run(cluster.clone(), settings, sources.clone()));
    }
    components.join_next().await.transpose()?;
    anyhow::bail!("a component stopped")
}
