//! `bulkhead render`: what the controller would apply for an Application, with no cluster.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use bulkhead_api::{Application, Catalog, GroupKind, KindInfo, Settings};
use bulkhead_ignore::ResourceFilter;
use bulkhead_plan::{Desired, Input, Surroundings, Tracking};
use bulkhead_policy::{Admitted, ClusterRef, Tenancy};
use bulkhead_source::{Freshness, RenderRequest, Sources, parse_manifests};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// The built-in kinds that live in no namespace, by group. Only a cluster knows of others.
const CLUSTER_SCOPED: [(&str, &str); 12] = [
    ("", "Namespace Node PersistentVolume"),
    (
        "admissionregistration.k8s.io",
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration \
         ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("apiregistration.k8s.io", "APIService"),
    ("certificates.k8s.io", "CertificateSigningRequest ClusterTrustBundle"),
    ("flowcontrol.apiserver.k8s.io", "FlowSchema PriorityLevelConfiguration"),
    ("networking.k8s.io", "IPAddress IngressClass ServiceCIDR"),
    ("node.k8s.io", "RuntimeClass"),
    ("rbac.authorization.k8s.io", "ClusterRole ClusterRoleBinding"),
    ("resource.k8s.io", "DeviceClass ResourceSlice"),
    ("scheduling.k8s.io", "PriorityClass"),
    ("storage.k8s.io", "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass"),
];

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A file with one Application.
    app: PathBuf,
    /// Read the app's first Git repository from this folder, uncommitted files included.
    #[arg(long, value_name = "DIR")]
    repo: Option<PathBuf>,
    /// A file with ConfigMaps of settings, such as `argocd-cm`.
    #[arg(long, value_name = "FILE")]
    settings: Vec<PathBuf>,
    /// The control namespace.
    #[arg(long, short, default_value = "argocd")]
    namespace: String,
    /// The Kubernetes version that charts are told.
    #[arg(long, value_name = "VERSION")]
    kube_version: Option<String>,
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let settings = settings(&arguments)?;
    let apps = read(&arguments.app, "Application")?.try_into();
    let [app] = apps.map_err(|all: Vec<_>| {
        anyhow!("{} has {} Applications; it must have one", arguments.app.display(), all.len())
    })?;
    let admitted = admit(app, &settings)?;
    let cache = tempfile::tempdir()?;
    let mut sources = Sources::new(cache.path());
    sources.configure(&settings);
    if let Some(folder) = &arguments.repo {
        let source = admitted.sources().iter().find(|source| source.spec().chart.is_empty());
        let source = source.context("the app has only charts, so leave out --repo")?;
        sources = sources.with_local(source.url(), folder, &head(folder));
    }
    let catalog = &catalog(arguments.kube_version.unwrap_or_default());
    let revisions = sources.resolve(&admitted, Freshness::Cached).await?;
    let request = RenderRequest { admitted: &admitted, catalog, hard: false };
    let rendered = sources.render(&request, &revisions).await?;

    let filter = ResourceFilter::new(&settings);
    if filter.is_unreadable() {
        bail!(filter.problems().join("; "));
    }
    let surroundings = Surroundings {
        app: admitted.app(),
        namespace: admitted.namespace(),
        catalog,
        tracking: &Tracking::new(&settings),
        excludes: &|kind| filter.excludes(kind, &admitted.cluster().server),
    };
    let manifests = rendered.manifests.iter();
    let inputs = manifests.map(|it| Input { json: &it.json, origin: it.origin.clone() });
    print(&Desired::new(inputs, &surroundings)?)
}

fn print(desired: &Desired) -> anyhow::Result<()> {
    for (_, warning) in &desired.warnings {
        eprintln!("warning: {warning}");
    }
    let mut text = String::new();
    for object in &desired.objects {
        if let Some(defect) = &object.defect {
            bail!("{}: {defect}", object.origin);
        }
        let yaml = serde_saphyr::to_string(&object.body())?;
        text += &format!("---\n# Source: {}\n{yaml}", object.origin.escape_debug());
    }
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

/// The objects of one kind in a file.
fn read<T: DeserializeOwned>(path: &Path, kind: &str) -> anyhow::Result<Vec<T>> {
    let name = path.display().to_string();
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {name}"))?;
    let mut objects = Vec::new();
    for manifest in parse_manifests(&name, &bytes)? {
        let object: Value = serde_json::from_slice(&manifest.json)?;
        if object["kind"] == kind {
            objects.push(serde_path_to_error::deserialize(object).context(manifest.origin)?);
        }
    }
    Ok(objects)
}

fn settings(arguments: &Arguments) -> anyhow::Result<Settings> {
    #[derive(serde::Deserialize)]
    struct ConfigMap {
        data: Option<bulkhead_api::StringMap>,
    }
    // Users render for themselves, on any system.
    let open = [("application.namespaces", "*"), ("bulkhead.render.allowUnconfined", "true")];
    let mut settings = Settings::new(&arguments.namespace, &open);
    for path in &arguments.settings {
        let maps = read::<ConfigMap>(path, "ConfigMap")?;
        settings.data.extend(maps.into_iter().flat_map(|map| map.data).flatten());
    }
    Ok(settings)
}

/// Passes the gate under a project that allows all, since the real one is in the cluster.
fn admit(mut app: Application, settings: &Settings) -> anyhow::Result<Admitted> {
    let control = &settings.control_namespace;
    if app.metadata.namespace.is_empty() {
        app.metadata.namespace.clone_from(control);
    }
    let project = serde_json::from_value(json!({
        "metadata": {"namespace": control, "name": app.spec.project_name()},
        "spec": {
            "sourceNamespaces": ["*"],
            "sourceRepos": ["*"],
            "destinations": [{"server": "*", "namespace": "*"}],
        },
    }))?;
    let (destination, local) = (&app.spec.destination, ClusterRef::local());
    let server = if destination.server.is_empty() { &local.server } else { &destination.server };
    let cluster = ClusterRef { server: server.clone(), name: destination.name.clone(), ..local };
    let open = Settings::new(control, &[("application.namespaces", "*")]);
    Ok(Tenancy::new(&open, &[project], None).admit(&app, &Default::default(), &[cluster])?)
}

fn catalog(server_version: String) -> Catalog {
    let kinds = CLUSTER_SCOPED.iter().flat_map(|(group, kinds)| {
        kinds.split(' ').map(|kind| (GroupKind::new(group, kind), KindInfo::default()))
    });
    Catalog { server_version, kinds: kinds.collect(), ..Catalog::default() }
}

/// The commit that `folder` has checked out, or `local` if it is no repository.
fn head(folder: &Path) -> String {
    let git =
        std::process::Command::new("git").args(["rev-parse", "HEAD"]).current_dir(folder).output();
    let id = git
        .ok()
        .filter(|git| git.status.success())
        .and_then(|git| String::from_utf8(git.stdout).ok());
    id.map_or("local".into(), |id| id.trim().to_owned())
}
