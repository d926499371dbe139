//! An operator in a control namespace of its own, on the shared control plane.

use anyhow::{Result, ensure};
use bulkhead_api::crd;
use bulkhead_api::names::LOCAL_SERVER;
use bulkhead_cluster::Cluster;
use bulkhead_sandbox::{Client, ControlPlane, Object, eventually};
use serde_json::{Value, json};
use tokio::sync::{OnceCell, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

pub const RBAC: &str = "rbac.authorization.k8s.io";
pub const RBAC_V1: &str = "rbac.authorization.k8s.io/v1";

pub struct Installation {
    /// The control namespace, and the operator's user.
    pub name: &'static str,
    pub admin: &'static Client,
}

impl Installation {
    pub async fn new(name: &'static str) -> Result<Self> {
        static CRDS: OnceCell<()> = OnceCell::const_new();
        let admin = &ControlPlane::shared().admin().client;
        let install = || async {
            for definition in crd::all() {
                admin.apply_object(&definition).await?;
            }
            anyhow::Ok(())
        };
        CRDS.get_or_try_init(install).await?;
        let installation = Self { name, admin };
        installation.namespaces(&[name]).await?;
        Ok(installation)
    }

    /// Returns after the first pass. The operator stops when the guard is dropped.
    pub async fn start(&self) -> Result<DropGuard> {
        let persona = ControlPlane::shared().cluster_admin(self.name).await?;
        let cluster = Cluster::connect(Some(&persona.kubeconfig)).await?;
        let (sender, first_pass) = oneshot::channel();
        let shutdown = CancellationToken::new();
        tokio::spawn(bulkhead_operator::run(cluster, self.name.into(), sender, shutdown.clone()));
        first_pass.await?;
        Ok(shutdown.drop_guard())
    }

    pub async fn namespaces(&self, names: &[&str]) -> Result<()> {
        for name in names {
            self.admin.apply_object(&Object::namespace(name).with(json!({}))).await?;
        }
        Ok(())
    }

    pub async fn project(&self, name: &str, spec: Value) -> Result<Object> {
        let project = Object::project(self.name, name);
        self.admin.apply_object(&project.with(json!({"spec": spec}))).await?;
        Ok(project)
    }

    pub fn identity(&self, project: &str) -> String {
        format!("system:serviceaccount:{}:bulkhead-project-{project}", self.name)
    }

    /// A compiled object. `suffix` is the project's name, a colon and the scope.
    pub fn compiled(&self, kind: &str, namespace: &str, suffix: &str) -> Object {
        Object::new(RBAC_V1, kind, namespace, &format!("bulkhead-project:{}:{suffix}", self.name))
    }

    /// Waits until the API server gives `expected` for a project's identity.
    pub async fn expect(&self, project: &str, expected: bool, request: Value) -> Result<()> {
        eventually(&format!("{project} to be answered {expected} for {request}"), || async {
            let answer = self.admin.is_allowed(&self.identity(project), request.clone()).await?;
            ensure!(answer == expected, "it is answered {answer}");
            Ok(())
        })
        .await
    }
}

/// A project's `destinations` for these namespace patterns on the local cluster.
pub fn destinations(patterns: &[&str]) -> Value {
    patterns.iter().map(|pattern| json!({"server": LOCAL_SERVER, "namespace": pattern})).collect()
}

/// The attributes of a request to patch an object.
pub fn patch(group: &str, resource: &str, namespace: &str, name: &str) -> Value {
    json!({"verb": "patch", "group": group, "resource": resource, "namespace": namespace, "name": name})
}
