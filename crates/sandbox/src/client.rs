//! A small JSON client.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use futures::{Stream, StreamExt};
use http::{Method, Request};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::transport::Transport;
use crate::{ClientError, Object, eventually};

type Result<T, E = ClientError> = std::result::Result<T, E>;

/// Talks to the API server in plain JSON. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
    impersonated: Option<String>,
    /// Plural names, by API version and kind.
    plurals: Arc<Mutex<HashMap<(String, String), String>>>,
}

impl Client {
    /// A client with the credentials of a kubeconfig file.
    pub fn connect(kubeconfig: &Path) -> anyhow::Result<Self> {
        let transport = Transport::connect(kubeconfig)?;
        Ok(Self { transport, impersonated: None, plurals: Arc::default() })
    }

    /// A client whose requests are authorised as `user`.
    pub fn impersonating(&self, user: &str) -> Self {
        Self { impersonated: Some(user.to_owned()), ..self.clone() }
    }

    /// Applies each document of a YAML text in turn, and returns the results.
    pub async fn apply(&self, yaml: &str) -> Result<Vec<Value>> {
        let documents: Vec<Value> = serde_saphyr::from_multiple(yaml).context("bad YAML")?;
        let mut applied = Vec::new();
        for manifest in documents.iter().filter(|document| !document.is_null()) {
            applied.push(self.apply_object(manifest).await?);
        }
        Ok(applied)
    }

    /// A forced server-side apply as `sandbox`. A new CRD's kind is usable when this returns.
    pub async fn apply_object(&self, manifest: &Value) -> Result<Value> {
        let object = Object::of(manifest);
        let path = format!("{}?fieldManager=sandbox&force=true", self.path(&object).await?);
        let applied = self.send(Method::PATCH, &path, "apply-patch+yaml", Some(manifest)).await?;
        if object.kind == "CustomResourceDefinition" {
            self.wait_until_served(&applied["spec"]).await?;
        }
        Ok(applied)
    }

    /// Creates an object, which may have `generateName` or be a review.
    pub async fn create(&self, manifest: &Value) -> Result<Value> {
        let collection = Object { name: String::new(), ..Object::of(manifest) };
        self.request(Method::POST, &self.path(&collection).await?, Some(manifest)).await
    }

    /// Reads an object that must exist.
    pub async fn get(&self, object: &Object) -> Result<Value> {
        self.request(Method::GET, &self.path(object).await?, None).await
    }

    /// Reads an object that may not exist.
    pub async fn find(&self, object: &Object) -> Result<Option<Value>> {
        match self.get(object).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    /// The objects of a kind in a namespace, or in all of them if `namespace` is empty.
    pub async fn list(&self, api_version: &str, kind: &str, namespace: &str) -> Result<Vec<Value>> {
        let mut list = self.get(&Object::new(api_version, kind, namespace, "")).await?;
        let mut items = list["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
        for item in &mut items {
            (item["apiVersion"], item["kind"]) = (json!(api_version), json!(kind));
        }
        Ok(items)
    }

    /// Sends a JSON merge patch, in which null removes a field.
    pub async fn patch(&self, object: &Object, patch: &Value) -> Result<Value> {
        self.request(Method::PATCH, &self.path(object).await?, Some(patch)).await
    }

    /// Sends a JSON merge patch, such as `{"status": {...}}`, to the status subresource.
    pub async fn patch_status(&self, object: &Object, patch: &Value) -> Result<Value> {
        let path = format!("{}/status", self.path(object).await?);
        self.request(Method::PATCH, &path, Some(patch)).await
    }

    /// Asks for deletion as kubectl does, with dependents going in the background. Does not wait.
    pub async fn delete(&self, object: &Object) -> Result<Value> {
        let options = json!({"propagationPolicy": "Background"});
        self.request(Method::DELETE, &self.path(object).await?, Some(&options)).await
    }

    /// Waits until the object exists and satisfies `wanted`. A failure shows its last state.
    pub async fn wait_for(
        &self,
        object: &Object,
        wanted: impl Fn(&Value) -> bool,
    ) -> anyhow::Result<Value> {
        eventually(&object.to_string(), || async {
            let live = self.get(object).await?;
            ensure!(wanted(&live), "{}", readable(live));
            Ok(live)
        })
        .await
    }

    /// Waits until the object does not exist.
    pub async fn wait_until_gone(&self, object: &Object) -> anyhow::Result<()> {
        eventually(&format!("the end of {object}"), || async {
            self.find(object).await?.map_or(Ok(()), |live| Err(anyhow!(readable(live))))
        })
        .await
    }

    /// Whether `user` may do what the `resourceAttributes` of a SubjectAccessReview describe.
    /// The review names the groups that the API server would give that user.
    pub async fn is_allowed(&self, user: &str, attributes: Value) -> Result<bool> {
        let mut groups = vec!["system:authenticated".to_owned()];
        if let ["system", "serviceaccount", namespace, _] = user.split(':').collect::<Vec<_>>()[..]
        {
            groups.push("system:serviceaccounts".to_owned());
            groups.push(format!("system:serviceaccounts:{namespace}"));
        }
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {"user": user, "groups": groups, "resourceAttributes": attributes},
        });
        Ok(self.create(&review).await?["status"]["allowed"] == true)
    }

    /// Waits until [`Client::is_allowed`]: a new binding takes a moment to count.
    pub async fn wait_for_access(&self, user: &str, attributes: Value) -> anyhow::Result<()> {
        eventually(&format!("{user} to be allowed {attributes}"), || async {
            ensure!(self.is_allowed(user, attributes.clone()).await?, "not allowed");
            Ok(())
        })
        .await
    }

    /// Watches one object, or with an empty name all of its kind, until the connection ends.
    /// Yields `{"type": ..., "object": ...}` events, first one for each object that exists.
    pub async fn watch<T: DeserializeOwned>(
        &self,
        object: &Object,
    ) -> Result<impl Stream<Item = serde_json::Result<T>> + Send + Unpin + use<T>> {
        let mut path = self.path(&Object { name: String::new(), ..object.clone() }).await?;
        // Version 0 starts from the server's cache, which need not catch up with etcd first.
        path += "?watch=true&resourceVersion=0";
        if !object.name.is_empty() {
            path += &format!("&fieldSelector=metadata.name%3D{}", object.name);
        }
        let lines = self.transport.lines(self.build(Method::GET, &path, "json", None)?).await?;
        Ok(lines.map(|line| serde_json::from_str(&line)))
    }

    /// Any request. A PATCH is a merge patch, and an answer that is not JSON comes as a string.
    pub async fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let format = if method == Method::PATCH { "merge-patch+json" } else { "json" };
        self.send(method, path, format, body).await
    }

    /// The URL path of an object, or of its collection if its name is empty.
    pub async fn path(&self, object: &Object) -> Result<String> {
        let mut path = version_path(&object.api_version);
        if !object.namespace.is_empty() {
            path += &format!("/namespaces/{}", object.namespace);
        }
        path += &format!("/{}", self.plural(&object.api_version, &object.kind).await?);
        if !object.name.is_empty() {
            path += &format!("/{}", object.name);
        }
        Ok(path)
    }

    async fn plural(&self, api_version: &str, kind: &str) -> Result<String> {
        let key = (api_version.to_owned(), kind.to_owned());
        if let Some(known) = self.plurals.lock().get(&key) {
            return Ok(known.clone());
        }
        let served = self.request(Method::GET, &version_path(api_version), None).await?;
        let resources = served["resources"].as_array().into_iter().flatten();
        let mut names = resources.filter(|r| r["kind"] == kind).filter_map(|r| r["name"].as_str());
        let plural = names.find(|name| !name.contains('/')).ok_or_else(|| {
            ClientError::Refused { code: 404, message: format!("{api_version} has no kind {kind}") }
        })?;
        self.plurals.lock().insert(key, plural.to_owned());
        Ok(plural.to_owned())
    }

    async fn wait_until_served(&self, definition: &Value) -> anyhow::Result<()> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (group, kind) = (text(&definition["group"]), text(&definition["names"]["kind"]));
        let versions = definition["versions"].as_array().into_iter().flatten();
        for version in versions.filter(|version| version["served"] == true) {
            let api_version = format!("{group}/{}", text(&version["name"]));
            self.plurals.lock().remove(&(api_version.clone(), kind.clone()));
            eventually(&format!("the kind {kind}"), || self.plural(&api_version, &kind)).await?;
        }
        Ok(())
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        format: &str,
        body: Option<&Value>,
    ) -> Result<Value> {
        let text = self.transport.send(self.build(method, path, format, body)?).await?;
        Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }

    fn build(
        &self,
        method: Method,
        path: &str,
        format: &str,
        body: Option<&Value>,
    ) -> anyhow::Result<Request<Vec<u8>>> {
        let mut request = Request::builder().method(method).uri(path);
        request = request.header("Content-Type", format!("application/{format}"));
        request = request.header("User-Agent", "sandbox");
        if let Some(user) = &self.impersonated {
            request = request.header("Impersonate-User", user);
        }
        Ok(request.body(body.map(serde_json::to_vec).transpose()?.unwrap_or_default())?)
    }
}

fn version_path(api_version: &str) -> String {
    let root = if api_version.contains('/') { "apis" } else { "api" };
    format!("/{root}/{api_version}")
}

fn readable(mut live: Value) -> String {
    if let Some(metadata) = live["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    format!("{live:#}")
}
