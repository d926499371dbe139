//! Two teams share a cluster. Every line that is printed was read back from the API server.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bulkhead_sandbox::{Client, ControlPlane, GitServer, Object, Persona, Program, Repo};
use serde_json::{Value, json};

use crate::platform::{self, Controller};
use crate::{cargo, tenant};

const APP: &str = "web";

#[derive(clap::Args)]
pub struct Options {
    /// Exit after the last step
    #[arg(long)]
    exit: bool,
    /// Run this `bulkhead` instead of building one
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

pub async fn run(options: Options) -> Result<()> {
    let binary = options.binary.map_or_else(cargo::build_bulkhead, Ok)?;
    let (plane, git) = (ControlPlane::start()?, GitServer::start()?);
    println!("Kubernetes is at {}, and Git at {}.", plane.url(), git.url());
    platform::install(&plane.admin().client, None).await?;
    let mut bulkhead = Controller::start(platform::bulkhead(&binary, &plane), &plane)?;

    println!("\n1. The platform team gives each team a namespace and a project.");
    let a = Team::onboard("team-a", &plane, &git).await?;
    let b = Team::onboard("team-b", &plane, &git).await?;
    bulkhead.supervise(story(&a, &b, &plane.admin().client)).await?;
    if options.exit {
        return Ok(());
    }

    let kubectl = Program::Kubectl.path()?;
    println!("\nThe sandbox stays up until Ctrl-C. In another terminal:\n");
    println!("  alias kubectl='{}'", kubectl.display());
    for persona in [plane.admin(), &a.persona, &b.persona] {
        println!("  export KUBECONFIG='{}'  # {}", persona.kubeconfig.display(), persona.user);
    }
    println!("  kubectl get applications --namespace {}\n", a.name());
    for team in [&a, &b] {
        println!("Commits in {} go to {}.", team.repo.path().display(), team.name());
    }
    println!("Bulkhead's log is {}.", bulkhead.process.log_path().display());
    bulkhead.supervise(async { Ok(tokio::signal::ctrl_c().await?) }).await
}

async fn story(a: &Team, b: &Team, admin: &Client) -> Result<()> {
    println!("\n2. Both teams deploy an app named {APP}, each from its own namespace.");
    for team in [a, b] {
        let commit = team.release("1.0")?;
        team.client().apply_object(&team.application(APP)).await?;
        team.await_rollout(&commit).await?;
    }

    println!("\n3. {} commits a new version.", a.name());
    let commit = a.release("1.1")?;
    tenant::refresh(a.client(), &Object::application(a.name(), APP)).await?;
    a.await_rollout(&commit).await?;

    println!("\n4. Someone in {} scales the Deployment by hand, and Git wins.", b.name());
    let deployment = Object::deployment(b.name(), APP);
    let edited = b.client().patch(&deployment, &json!({"spec": {"replicas": 7}})).await?;
    let replicas = |live: &Value| live["spec"]["replicas"].clone();
    println!("   edited: {} replicas", replicas(&edited));
    let healed = b.client().wait_for(&deployment, |live| replicas(live) != replicas(&edited));
    println!("   healed: {} replicas", replicas(&healed.await?));

    trespass(b, a, admin).await
}

async fn trespass(team: &Team, other: &Team, admin: &Client) -> Result<()> {
    let (name, theirs) = (team.name(), other.name());
    let target = Object::config_map(theirs, "intruder");
    team.repo.write("intruder/settings.json", format!("{:#}\n", target.with(json!({}))))?;
    team.repo.commit("Add a ConfigMap for the other team")?;
    let attempt = |app_name: &str| {
        let mut app = team.application(app_name);
        app["spec"]["source"]["path"] = json!("intruder");
        app
    };

    println!("\n5. {name} tries to use the project of {theirs}.");
    let mut app = attempt("borrowed-project");
    app["spec"]["project"] = json!(theirs);
    team.await_refusal(&app).await?;

    println!("\n6. {name} makes the namespace of {theirs} its destination.");
    let mut app = attempt("borrowed-destination");
    app["spec"]["destination"]["namespace"] = json!(theirs);
    team.await_refusal(&app).await?;

    println!("\n7. {name} names that namespace only inside a manifest.");
    team.await_refusal(&attempt("borrowed-namespace")).await?;
    ensure!(admin.find(&target).await?.is_none(), "{target} was written");
    println!("   {target} does not exist.");
    Ok(())
}

struct Team {
    persona: Persona,
    repo: Repo,
}

impl Team {
    async fn onboard(name: &str, plane: &ControlPlane, git: &GitServer) -> Result<Self> {
        let (admin, repo) = (&plane.admin().client, git.repo(name)?);
        tenant::admit(admin, name, repo.url()).await?;
        let rbac = |kind| Object::new("rbac.authorization.k8s.io/v1", kind, name, "team");
        let rules = json!([
            {"apiGroups": ["argoproj.io"], "resources": ["applications"], "verbs": ["*"]},
            {"apiGroups": ["apps"], "resources": ["deployments", "deployments/scale"], "verbs": ["*"]},
            {"apiGroups": ["", "apps"], "resources": ["*"], "verbs": ["get", "list", "watch"]},
        ]);
        let binding = json!({
            "roleRef": {"kind": "Role", "name": "team"},
            "subjects": [{"kind": "User", "name": name}],
        });
        admin.apply_object(&rbac("Role").with(json!({"rules": rules}))).await?;
        admin.apply_object(&rbac("RoleBinding").with(binding)).await?;
        admin
            .wait_for_access(name, json!({"verb": "get", "namespace": name, "resource": "pods"}))
            .await?;

        let team = Self { persona: plane.persona(name)?, repo };
        let project = Object::project(platform::NAMESPACE, name);
        let peek = team.client().get(&project).await;
        ensure!(peek.is_err_and(|error| error.code() == Some(403)), "{name} can read {project}");
        println!("   {name} deploys from {}, and cannot even read {project}.", team.repo.url());
        Ok(team)
    }

    fn name(&self) -> &str {
        &self.persona.user
    }

    fn client(&self) -> &Client {
        &self.persona.client
    }

    fn application(&self, name: &str) -> Value {
        tenant::application(&Object::application(self.name(), name), self.repo.url())
    }

    fn release(&self, version: &str) -> Result<String> {
        let image = format!("example.com/{}/{APP}:{version}", self.name());
        self.repo.write(&format!("{APP}/deployment.yaml"), tenant::deployment(APP, 2, &image))?;
        self.repo.commit(&format!("Release {version}"))
    }

    async fn await_rollout(&self, commit: &str) -> Result<()> {
        let app = Object::application(self.name(), APP);
        let done = |app: &Value| {
            let (sync, health) = (&app["status"]["sync"], &app["status"]["health"]);
            sync["revision"] == commit
                && sync["status"] == "Synced"
                && health["status"] == "Healthy"
        };
        self.client().wait_for(&app, done).await?;
        let live = self.client().get(&Object::deployment(self.name(), APP)).await?;
        let image = &live["spec"]["template"]["spec"]["containers"][0]["image"];
        let ready = &live["status"]["readyReplicas"];
        println!("   {app} is Synced and Healthy at {commit:.7}: {ready} Pods of {image}");
        Ok(())
    }

    async fn await_refusal(&self, manifest: &Value) -> Result<()> {
        let app = Object::of(&self.client().apply_object(manifest).await?);
        let live = self.client().wait_for(&app, |live| refusal(live).is_some()).await?;
        let (kind, message) = refusal(&live).context("the app has no error")?;
        println!("   refused, {kind}: {message}");
        Ok(())
    }
}

/// The type and message of an Application's first error condition.
fn refusal(app: &Value) -> Option<(&str, &str)> {
    let conditions = app["status"]["conditions"].as_array()?.iter();
    let mut texts = conditions.filter_map(|c| Some((c["type"].as_str()?, c["message"].as_str()?)));
    texts.find(|(kind, _)| kind.ends_with("Error"))
}
