//! The small record that is kept of a live object.

use bulkhead_api::names::annotation;
use bulkhead_api::{Health, ObjectKey};
use serde_json::Value;

use crate::{Directives, Fingerprint, Owner, Tracking, normalize, ownership};

/// What is kept of a live object.
#[derive(Clone, Debug, PartialEq)]
pub struct Live {
    /// Tells it from an earlier object of the same name.
    pub uid: Box<str>,
    /// Whose it is.
    pub owner: Owner,
    /// Covers the values of the fields that we own.
    pub owned: Fingerprint,
    /// Covers everything but status and bookkeeping.
    pub content: Fingerprint,
    /// `None` if its kind has no health.
    pub health: Option<Health>,
    /// It has a `status`.
    pub has_status: bool,
    /// What its annotations ask for.
    pub directives: Directives,
    /// It is being deleted.
    pub terminating: bool,
    /// A controller made it for another object, which may have passed its marks on.
    pub is_dependant: bool,
    /// For a hook, the run that made it.
    pub hook_run: Option<Box<str>>,
    /// It is a hook that is kept from going until its outcome is recorded.
    pub is_held: bool,
    /// The images of its Pods.
    pub images: Box<[Box<str>]>,
    /// The addresses that it serves.
    pub urls: Box<[Box<str>]>,
}

impl Live {
    /// Reduces `object`, whose key is `key`.
    pub fn new(
        key: &ObjectKey,
        object: Value,
        tracking: &Tracking,
        health: Option<Health>,
    ) -> Self {
        let metadata = &object["metadata"];
        let owned = ownership::owned_values(&object).map(|values| Fingerprint::of_json(&values));
        let mut live = Self {
            uid: metadata["uid"].as_str().unwrap_or_default().into(),
            owner: tracking.owner(key, &object),
            owned: Fingerprint::default(),
            content: Fingerprint::default(),
            health,
            has_status: !object["status"].is_null(),
            directives: Directives::read(&object, drop),
            terminating: !metadata["deletionTimestamp"].is_null(),
            is_dependant: !ownership::was_written_by_us(&object)
                && list(&metadata["ownerReferences"]).next().is_some(),
            hook_run: metadata["annotations"][annotation::HOOK_RUN].as_str().map(Into::into),
            is_held: crate::hook::release(&object).is_some(),
            images: images(&object),
            urls: urls(key, &object),
        };
        live.content = Fingerprint::of_json(&normalize::comparable(object));
        // Hashed again so that it cannot pass for a manifest's fingerprint.
        live.owned = owned.unwrap_or_else(|| Fingerprint::of(&live.content));
        live
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn images(object: &Value) -> Box<[Box<str>]> {
    let spec = &object["spec"];
    let pods = [spec, &spec["template"]["spec"], &spec["jobTemplate"]["spec"]["template"]["spec"]];
    let containers = pods
        .into_iter()
        .flat_map(|pod| list(&pod["initContainers"]).chain(list(&pod["containers"])));
    containers.filter_map(|container| container["image"].as_str()).map(Into::into).collect()
}

fn urls(key: &ObjectKey, object: &Value) -> Box<[Box<str>]> {
    let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
    let mut urls: Vec<Box<str>> = annotations
        .filter(|(name, _)| name.starts_with("link.argocd.argoproj.io/"))
        .filter_map(|(_, url)| url.as_str())
        .filter(|url| url.starts_with("https://") || url.starts_with("http://"))
        .map(Into::into)
        .collect();
    let is_listed = key.kind.is("networking.k8s.io", "Ingress")
        && object["metadata"]["annotations"]["argocd.argoproj.io/ignore-default-links"] != "true";
    for rule in list(&object["spec"]["rules"]).filter(|_| is_listed) {
        let Some(host) = rule["host"].as_str() else { continue };
        let mut secured = list(&object["spec"]["tls"])
            .flat_map(|tls| list(&tls["hosts"]))
            .filter_map(Value::as_str);
        let covers = |name: &str| {
            name == host || name.strip_prefix('*').is_some_and(|domain| host.ends_with(domain))
        };
        let scheme = if secured.any(covers) { "https" } else { "http" };
        let paths =
            list(&rule["http"]["paths"]).map(|path| path["path"].as_str().unwrap_or_default());
        urls.extend(paths.map(|path| format!("{scheme}://{host}{path}").into()));
    }
    urls.into()
}
