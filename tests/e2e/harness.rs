//! An installation of Bulkhead with one tenant, on the control plane that all tests share.

use std::process::Command;

use anyhow::{Context, Result};
use bulkhead_sandbox::{
    AuditEntry, AuditLog, Client, ControlPlane, GitServer, Object, Process, Repo, Scratch,
};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

pub const BINARY: &str = env!("CARGO_BIN_EXE_bulkhead");

/// Everything in it is named after the test, so that tests run side by side.
pub struct Site {
    pub admin: &'static Client,
    /// The tenant's namespace, and the name of its project. The project also reaches `NAME-*`.
    pub name: String,
    /// The control namespace.
    pub control: String,
    pub repo: Repo,
    bulkhead: Option<Process>,
    cache: Scratch,
}

impl Site {
    pub async fn start(name: &str) -> Result<Self> {
        let mut site = Self::prepare(name).await?;
        site.launch().await?;
        Ok(site)
    }

    /// Sets up all but the Bulkhead process.
    pub async fn prepare(name: &str) -> Result<Self> {
        static CRDS: OnceCell<()> = OnceCell::const_new();
        let admin = &ControlPlane::shared().admin().client;
        CRDS.get_or_try_init(|| install_crds(admin)).await?;
        let (control, repo) = (format!("cd-{name}"), GitServer::shared().repo(name)?);
        let site = Self {
            admin,
            name: name.into(),
            control,
            repo,
            bulkhead: None,
            cache: Scratch::new()?,
        };
        for namespace in [name, &site.control] {
            admin.apply_object(&Object::namespace(namespace).with(json!({}))).await?;
        }
        let parameters =
            json!({"data": {"application.namespaces": "*", "server.insecure": "true"}});
        admin
            .apply_object(
                &Object::config_map(&site.control, "argocd-cmd-params-cm").with(parameters),
            )
            .await?;
        // Only a refresh makes Bulkhead fetch, so tests decide when a commit is seen.
        site.configure(json!({})).await?;
        site.project(name, json!({})).await?;
        Ok(site)
    }

    /// Starts Bulkhead, or kills it and starts it again.
    pub async fn launch(&mut self) -> Result<()> {
        self.kill();
        let persona = ControlPlane::shared().cluster_admin(&self.control).await?;
        let mut command = Command::new(BINARY);
        command
            .args(["run", "--namespace", &self.control, "--kubeconfig"])
            .arg(&persona.kubeconfig);
        command
            .env("BULKHEAD_CACHE_DIR", self.cache.path())
            .env("BULKHEAD_LOG", "info,bulkhead=debug");
        command.env("BULKHEAD_SERVER_ADDRESS", "127.0.0.1:0");
        self.bulkhead
            .insert(Process::spawn(command)?)
            .wait_for_log("the controller is running")
            .await?;
        Ok(())
    }

    pub fn kill(&mut self) {
        self.bulkhead = None;
    }

    pub fn process(&self) -> &Process {
        self.bulkhead.as_ref().expect("Bulkhead was launched")
    }

    /// Replaces the data of `argocd-cm`.
    pub async fn configure(&self, settings: Value) -> Result<()> {
        let data = merged(json!({"timeout.reconciliation": "0"}), &settings);
        self.admin
            .apply_object(
                &Object::config_map(&self.control, "argocd-cm").with(json!({"data": data})),
            )
            .await?;
        Ok(())
    }

    /// Makes or replaces a project: the tenant's limits, changed by the merge patch `changes`.
    pub async fn project(&self, name: &str, changes: Value) -> Result<()> {
        let destination = |namespace: String| json!({"server": "https://kubernetes.default.svc", "namespace": namespace});
        let project = json!({"spec": {
            "sourceNamespaces": [self.name],
            "sourceRepos": [self.repo.url()],
            "destinations": [destination(self.name.clone()), destination(format!("{}-*", self.name))],
        }});
        self.admin
            .apply_object(&Object::project(&self.control, name).with(merged(project, &changes)))
            .await?;
        Ok(())
    }

    /// Lets the tenant's project write Namespaces and CRDs.
    pub async fn allow_foundations(&self) -> Result<()> {
        let kinds = json!([{"group": "", "kind": "Namespace"}, {"group": "apiextensions.k8s.io", "kind": "CustomResourceDefinition"}]);
        self.project(&self.name, json!({"spec": {"clusterResourceWhitelist": kinds}})).await
    }

    /// Commits `manifests` as all that the folder `path` holds. Returns the commit.
    pub fn commit(&self, path: &str, manifests: &[Value]) -> Result<String> {
        let documents: Vec<String> =
            manifests.iter().map(|manifest| format!("---\n{manifest}\n")).collect();
        self.repo.write(&format!("{path}/all.yaml"), documents.concat())?.commit("change")
    }

    /// The manifest of an app for the folder `name` that syncs, prunes and heals by itself,
    /// changed by the merge patch `changes`.
    pub fn app_manifest(&self, name: &str, changes: Value) -> Value {
        let app = json!({
            "metadata": {"finalizers": ["resources-finalizer.argocd.argoproj.io"]},
            "spec": {
                "project": self.name,
                "source": {"repoURL": self.repo.url(), "path": name},
                "destination": {"name": "in-cluster", "namespace": self.name},
                "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
            },
        });
        Object::application(&self.name, name).with(merged(app, &changes))
    }

    /// Creates the app of [`Self::app_manifest`].
    pub async fn app(&self, name: &str, changes: Value) -> Result<App> {
        let app = self.admin.create(&self.app_manifest(name, changes)).await?;
        Ok(App { admin: self.admin, object: Object::of(&app) })
    }

    /// Commits `manifests`, creates their app, and waits until it is Synced.
    pub async fn deploy(&self, name: &str, manifests: &[Value], changes: Value) -> Result<App> {
        let revision = self.commit(name, manifests)?;
        let app = self.app(name, changes).await?;
        app.synced_at(&revision).await?;
        Ok(app)
    }

    /// Commits `manifests` for `app`, and waits until it is Synced again.
    pub async fn roll_out(&self, app: &App, manifests: &[Value]) -> Result<Value> {
        let revision = self.commit(&app.object.name, manifests)?;
        app.refresh().await?;
        app.synced_at(&revision).await
    }

    /// The object of `manifest`, in the tenant's namespace unless it names one or needs none.
    pub fn object(&self, manifest: &Value) -> Object {
        let mut object = Object::of(manifest);
        let is_global =
            ["Namespace", "CustomResourceDefinition", "ClusterRole"].contains(&&*object.kind);
        if object.namespace.is_empty() && !is_global {
            object.namespace.clone_from(&self.name);
        }
        object
    }

    pub async fn live(&self, manifest: &Value) -> Result<Value> {
        Ok(self.admin.get(&self.object(manifest)).await?)
    }

    pub async fn has(&self, manifest: &Value) -> Result<bool> {
        Ok(self.admin.find(&self.object(manifest)).await?.is_some())
    }

    /// Bulkhead's real writes to managed objects in `log`, in order.
    pub fn writes(&self, log: &AuditLog) -> Result<Vec<AuditEntry>> {
        let is_kept = |entry: &AuditEntry| {
            entry.is_write() && !entry.dry_run && entry.impersonated.is_some() && entry.code < 300
        };
        Ok(log.by(&self.control)?.into_iter().filter(is_kept).collect())
    }
}

/// `BULKHEAD_TEST_CRDS` names a folder of others, such as Argo CD's, to test under.
async fn install_crds(admin: &Client) -> Result<()> {
    if let Some(folder) = std::env::var_os("BULKHEAD_TEST_CRDS") {
        for file in std::fs::read_dir(folder)? {
            admin.apply(&std::fs::read_to_string(file?.path())?).await?;
        }
        return Ok(());
    }
    let output = Command::new(BINARY).args(["install", "render", "--crds-only"]).output()?;
    admin.apply(&String::from_utf8(output.stdout)?).await?;
    Ok(())
}

/// The part of the audit log that is still to be written.
pub fn audit() -> Result<AuditLog> {
    ControlPlane::shared().audit().from_now()
}

/// `base` with a merge patch applied.
pub fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}

/// The changes that make an app sync only when asked.
pub fn manual() -> Value {
    json!({"spec": {"syncPolicy": {"automated": null}}})
}

/// The changes that give an app these sync options.
pub fn options(entries: &[&str]) -> Value {
    json!({"spec": {"syncPolicy": {"syncOptions": entries}}})
}

/// An Application.
pub struct App {
    pub admin: &'static Client,
    pub object: Object,
}

impl App {
    pub async fn get(&self) -> Result<Value> {
        Ok(self.admin.get(&self.object).await?)
    }

    pub async fn patch(&self, patch: Value) -> Result<Value> {
        Ok(self.admin.patch(&self.object, &patch).await?)
    }

    pub async fn annotate(&self, key: &str, value: impl Into<Value>) -> Result<Value> {
        self.patch(json!({"metadata": {"annotations": {key: value.into()}}})).await
    }

    /// Waits until the status is as wanted, and returns it.
    pub async fn status(&self, wanted: impl Fn(&Value) -> bool) -> Result<Value> {
        Ok(self.admin.wait_for(&self.object, |app| wanted(&app["status"])).await?["status"].take())
    }

    /// Has Bulkhead fetch and make a whole pass, and returns the status after it. What that pass
    /// did not do, Bulkhead has decided not to do.
    pub async fn refresh(&self) -> Result<Value> {
        const REFRESH: &str = "argocd.argoproj.io/refresh";
        self.annotate(REFRESH, "normal").await?;
        Ok(self
            .admin
            .wait_for(&self.object, |app| app["metadata"]["annotations"][REFRESH].is_null())
            .await?["status"]
            .take())
    }

    /// Waits until the app is Synced at `revision` and no operation runs.
    pub async fn synced_at(&self, revision: &str) -> Result<Value> {
        self.status(|status| {
            status["sync"]["status"] == "Synced"
                && status["sync"]["revision"] == revision
                && status["operationState"]["phase"] != "Running"
        })
        .await
    }

    pub async fn healthy(&self) -> Result<Value> {
        self.status(|status| {
            status["health"]["status"] == "Healthy" && status["sync"]["status"] == "Synced"
        })
        .await
    }

    /// Waits until the operation's message holds `text`, and returns its state.
    pub async fn says(&self, text: &str) -> Result<Value> {
        let says = |status: &Value| {
            status["operationState"]["message"]
                .as_str()
                .is_some_and(|message| message.contains(text))
        };
        Ok(self.status(says).await?["operationState"].take())
    }

    /// Asks for a sync, waits for its end, and returns its state.
    pub async fn sync(&self, sync: Value) -> Result<Value> {
        self.patch(json!({"operation": {"sync": sync}})).await?;
        self.finished().await
    }

    /// Waits for the end of the operation, and returns its state.
    pub async fn finished(&self) -> Result<Value> {
        let is_over = |app: &Value| {
            app["operation"].is_null() && app["status"]["operationState"]["finishedAt"].is_string()
        };
        Ok(self.admin.wait_for(&self.object, is_over).await?["status"]["operationState"].take())
    }

    /// Waits for a condition of this type that holds `text`, and returns its message.
    pub async fn condition(&self, r#type: &str, text: &str) -> Result<String> {
        let find = |status: &Value| {
            let mut conditions = status["conditions"]
                .as_array()?
                .iter()
                .filter(|condition| condition["type"] == r#type);
            conditions.find_map(|condition| {
                condition["message"]
                    .as_str()
                    .filter(|message| message.contains(text))
                    .map(str::to_owned)
            })
        };
        find(&self.status(|status| find(status).is_some()).await?).context("the condition is there")
    }

    /// Deletes the app, and waits until it is gone.
    pub async fn delete(&self) -> Result<()> {
        self.admin.delete(&self.object).await?;
        self.admin.wait_until_gone(&self.object).await
    }
}
