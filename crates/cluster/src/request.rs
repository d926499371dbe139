//! Builds requests. Nothing here sends one.

use std::borrow::Cow;
use std::fmt::Write;

use bulkhead_api::names::{ARGO_GROUP, ARGO_VERSION};
use bytes::Bytes;
use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::ApiError;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
const JSON: &str = "application/json";
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const RBAC: &str = "rbac.authorization.k8s.io";

/// A kind as it is addressed in URLs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    group: Cow<'static, str>,
    version: Cow<'static, str>,
    plural: Cow<'static, str>,
}

#[expect(missing_docs, reason = "the constants' names say it all")]
impl Resource {
    pub const APPLICATIONS: Self = Self::fixed(ARGO_GROUP, ARGO_VERSION, "applications");
    pub const APP_PROJECTS: Self = Self::fixed(ARGO_GROUP, ARGO_VERSION, "appprojects");
    pub const API_SERVICES: Self = Self::fixed("apiregistration.k8s.io", "v1", "apiservices");
    pub const CRDS: Self = Self::fixed("apiextensions.k8s.io", "v1", "customresourcedefinitions");
    pub const CONFIG_MAPS: Self = Self::fixed("", "v1", "configmaps");
    pub const EVENTS: Self = Self::fixed("", "v1", "events");
    pub const NAMESPACES: Self = Self::fixed("", "v1", "namespaces");
    pub const SECRETS: Self = Self::fixed("", "v1", "secrets");
    pub const ROLES: Self = Self::fixed(RBAC, "v1", "roles");
    pub const ROLE_BINDINGS: Self = Self::fixed(RBAC, "v1", "rolebindings");
    pub const CLUSTER_ROLES: Self = Self::fixed(RBAC, "v1", "clusterroles");
    pub const CLUSTER_ROLE_BINDINGS: Self = Self::fixed(RBAC, "v1", "clusterrolebindings");
}

impl Resource {
    /// A resource that is known when compiling.
    pub const fn fixed(group: &'static str, version: &'static str, plural: &'static str) -> Self {
        Self {
            group: Cow::Borrowed(group),
            version: Cow::Borrowed(version),
            plural: Cow::Borrowed(plural),
        }
    }

    /// A resource that discovery lists.
    pub fn new(group: &str, version: &str, plural: &str) -> Self {
        let owned = |text: &str| Cow::Owned(text.to_owned());
        Self { group: owned(group), version: owned(version), plural: owned(plural) }
    }

    /// Such as `deployments`.
    pub fn plural(&self) -> &str {
        &self.plural
    }
}

/// One request. An empty namespace means a cluster-scoped kind or, in a list, every namespace.
#[derive(Clone)]
pub struct Request {
    method: Method,
    path: Result<String, ApiError>,
    query: String,
    accept: &'static str,
    content_type: &'static str,
    body: Bytes,
}

impl Request {
    /// Reads one object.
    pub fn get(resource: &Resource, namespace: &str, name: &str) -> Self {
        Self::new(Method::GET, path(resource, namespace, Some(name)))
    }

    /// Creates an object that does not exist.
    pub fn create(resource: &Resource, namespace: &str, object: &Value) -> Self {
        Self::new(Method::POST, path(resource, namespace, None)).with_body(JSON, object)
    }

    /// Replaces an object as a whole.
    pub fn replace(resource: &Resource, namespace: &str, name: &str, object: &Value) -> Self {
        Self::new(Method::PUT, path(resource, namespace, Some(name))).with_body(JSON, object)
    }

    /// Server-side apply, taking fields from other managers. It needs [`Request::manager`].
    pub fn apply(resource: &Resource, namespace: &str, name: &str, object: &Value) -> Self {
        Self::new(Method::PATCH, path(resource, namespace, Some(name)))
            .with_body("application/apply-patch+yaml", object)
            .param("force", "true")
    }

    /// An RFC 7386 merge patch. A `metadata.resourceVersion` in it is a precondition.
    pub fn merge_patch(resource: &Resource, namespace: &str, name: &str, patch: &Value) -> Self {
        Self::new(Method::PATCH, path(resource, namespace, Some(name)))
            .with_body("application/merge-patch+json", patch)
    }

    /// Deletes one object, with these `DeleteOptions`.
    pub fn delete(resource: &Resource, namespace: &str, name: &str, options: &Value) -> Self {
        Self::new(Method::DELETE, path(resource, namespace, Some(name))).with_body(JSON, options)
    }

    pub(crate) fn collection(resource: &Resource, namespace: &str) -> Self {
        Self::new(Method::GET, path(resource, namespace, None))
    }

    pub(crate) fn document(path: &str, accept: &'static str) -> Self {
        Self { accept, ..Self::new(Method::GET, Ok(path.to_owned())) }
    }

    /// Names the field manager of a write.
    pub fn manager(self, name: &str) -> Self {
        self.param("fieldManager", name)
    }

    /// Has the API server check a create, replace, apply or patch and store nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        self.param("dryRun", if dry_run { "All" } else { "" })
    }

    /// Asks for only the metadata of the object in the answer.
    pub fn metadata_only(self) -> Self {
        Self { accept: METADATA, ..self }
    }

    pub(crate) fn metadata_list(self) -> Self {
        Self { accept: METADATA_LIST, ..self }
    }

    /// Adds a query parameter, unless its value is empty.
    pub fn param(mut self, name: &str, value: &str) -> Self {
        if !value.is_empty() {
            let separator = if self.query.is_empty() { '?' } else { '&' };
            let _ =
                write!(self.query, "{separator}{name}={}", utf8_percent_encode(value, RESERVED));
        }
        self
    }

    fn new(method: Method, path: Result<String, ApiError>) -> Self {
        let (query, body) = (String::new(), Bytes::new());
        Self { method, path, query, accept: JSON, content_type: JSON, body }
    }

    fn with_body(self, content_type: &'static str, body: &Value) -> Self {
        Self { content_type, body: serde_json::to_vec(body).unwrap_or_default().into(), ..self }
    }

    pub(crate) fn to_http(
        &self,
        user: Option<&str>,
    ) -> Result<http::Request<kube::client::Body>, ApiError> {
        let mut builder = http::Request::builder()
            .method(self.method.clone())
            .uri(self.path.clone()? + &self.query)
            .header(ACCEPT, self.accept)
            .header(CONTENT_TYPE, self.content_type);
        match user {
            // An empty header would make the API server act under our own name.
            Some("") => return Err(ApiError::BadName(String::new())),
            Some(user) => builder = builder.header("Impersonate-User", user),
            None => {}
        }
        let bad_user = |_| ApiError::BadName(user.unwrap_or_default().to_owned());
        builder.body(self.body.clone().into()).map_err(bad_user)
    }
}

fn path(resource: &Resource, namespace: &str, name: Option<&str>) -> Result<String, ApiError> {
    let mut segments = match &*resource.group {
        "" => vec!["api", &resource.version],
        group => vec!["apis", group, &resource.version],
    };
    if !namespace.is_empty() {
        segments.extend(["namespaces", namespace]);
    }
    segments.push(&resource.plural);
    segments.extend(name);
    let mut path = String::new();
    for segment in segments {
        // The API server decodes before it routes, so escaping a slash would not keep it in place.
        if matches!(segment, "" | "." | "..") || segment.contains('/') {
            return Err(ApiError::BadName(segment.to_owned()));
        }
        let _ = write!(path, "/{}", utf8_percent_encode(segment, RESERVED));
    }
    Ok(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_parameters_stay_text() {
        let request = Request::get(&Resource::ROLES, "shop", "a?b#c").param("x", "1&y=2");
        assert_eq!(
            request.to_http(None).unwrap().uri(),
            "/apis/rbac.authorization.k8s.io/v1/namespaces/shop/roles/a%3Fb%23c?x=1%26y%3D2"
        );
    }

    #[test]
    fn a_name_cannot_address_something_else() {
        for name in ["", ".", "..", "web/status", "../secrets/key"] {
            let request = Request::delete(&Resource::CONFIG_MAPS, "shop", name, &Value::Null);
            assert!(matches!(request.to_http(None), Err(ApiError::BadName(_))), "{name}");
        }
    }

    #[test]
    fn an_empty_identity_is_refused() {
        assert!(Request::get(&Resource::SECRETS, "shop", "key").to_http(Some("")).is_err());
    }
}
