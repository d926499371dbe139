//! The objects that describe a tenant and its apps.

use bulkhead_api::names::LOCAL_SERVER;
use bulkhead_sandbox::{Client, ClientError, Object};
use serde_json::{Value, json};

use crate::platform;

/// Makes a namespace and a project, both named `tenant`. The project takes Applications from that
/// namespace, and lets them deploy from one repository into that namespace.
pub async fn admit(admin: &Client, tenant: &str, repo_url: &str) -> Result<(), ClientError> {
    let spec = json!({
        "sourceNamespaces": [tenant],
        "sourceRepos": [repo_url],
        "destinations": [{"server": LOCAL_SERVER, "namespace": tenant}],
    });
    admin.apply_object(&Object::namespace(tenant).with(json!({}))).await?;
    let project = Object::project(platform::NAMESPACE, tenant);
    admin.apply_object(&project.with(json!({"spec": spec}))).await.map(drop)
}

/// An Application that keeps its own namespace equal to the folder that has its name.
pub fn application(app: &Object, repo_url: &str) -> Value {
    app.with(json!({"spec": {
        "project": app.namespace,
        "source": {"repoURL": repo_url, "targetRevision": "main", "path": app.name},
        "destination": {"server": LOCAL_SERVER, "namespace": app.namespace},
        "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
    }}))
}

/// Asks the controller to look at Git now.
pub async fn refresh(client: &Client, app: &Object) -> Result<(), ClientError> {
    let annotations = json!({"argocd.argoproj.io/refresh": "normal"});
    client.patch(app, &json!({"metadata": {"annotations": annotations}})).await.map(drop)
}

/// A Deployment, as YAML that names no namespace.
pub fn deployment(name: &str, replicas: u32, image: &str) -> String {
    format!(
        "apiVersion: apps/v1
kind: Deployment
metadata:
  name: {name}
spec:
  replicas: {replicas}
  selector:
    matchLabels:
      app: {name}
  template:
    metadata:
      labels:
        app: {name}
    spec:
      containers:
        - name: main
          image: {image}
          ports:
            - containerPort: 8080
"
    )
}
