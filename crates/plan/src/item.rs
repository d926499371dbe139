//! One object of an app, as a comparison found it.

use std::sync::Arc;

use bulkhead_api::ObjectKey;

use crate::compare::Finding;
use crate::{DesiredObject, Directives, Live, Options};

/// How an object stands to its app.
#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// It is declared and does not exist.
    Missing,
    /// It is declared and exists.
    Found(Finding),
    /// Another app owns it, and both declare it alike.
    Shared,
    /// It is the app's and no longer declared.
    Extra,
    /// It is a hook, or the object of an earlier run of one.
    Hook,
    /// The project does not allow it.
    Denied(String),
    /// Another app keeps it.
    Taken(String),
    /// It could not be compared.
    Unknown(String),
}

/// One object that an app declares or still owns.
#[derive(Clone, Debug)]
pub struct Item<'a> {
    /// Which object.
    pub key: ObjectKey,
    /// The API version of its manifest, or else of the live object.
    pub version: String,
    /// Its manifest.
    pub declared: Option<&'a DesiredObject>,
    /// The live object.
    pub live: Option<Arc<Live>>,
    /// What the comparison found.
    pub state: State,
}

impl<'a> Item<'a> {
    /// The item for a manifest.
    pub fn declared(object: &'a DesiredObject, live: Option<Arc<Live>>, state: State) -> Self {
        let (key, version) = (object.key.clone(), object.version.to_string());
        Self { key, version, declared: Some(object), live, state }
    }

    /// What the manifest asks for, or else what the live object does.
    pub fn directives(&self) -> &Directives {
        static NONE: std::sync::LazyLock<Directives> =
            std::sync::LazyLock::new(Directives::default);
        let of_live = self.live.as_ref().map(|live| &live.directives);
        self.declared.map(|object| &object.directives).or(of_live).unwrap_or(&NONE)
    }

    /// The object's sync options, with the app's for those that it does not set.
    pub fn options(&self, of_app: Options) -> Options {
        self.directives().options.or(of_app)
    }

    /// Whether it is declared and known to be otherwise in the cluster.
    pub fn differs(&self) -> bool {
        match &self.state {
            State::Missing | State::Denied(_) | State::Taken(_) => true,
            State::Found(finding) => !finding.is_synced(),
            State::Shared | State::Extra | State::Hook | State::Unknown(_) => false,
        }
    }

    /// Whether the live object is being deleted.
    pub fn is_terminating(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.terminating)
    }

    /// `why`, with the object that it is about and where its manifest stands.
    pub fn explain(&self, why: &str) -> String {
        let origin = self.declared.map(|object| format!("{}: ", object.origin)).unwrap_or_default();
        origin + &about(&self.key, why)
    }
}

/// `message` behind the object that it is about, unless it begins with that already.
pub(crate) fn about(key: &ObjectKey, message: &str) -> String {
    let key = key.to_string();
    if message.starts_with(&key) { message.to_owned() } else { format!("{key}: {message}") }
}

#[cfg(test)]
pub(crate) mod tests {
    use bulkhead_api::Settings;
    use serde_json::{Value, json};

    use super::*;
    use crate::{Desired, Tracking};

    /// A manifest with these `argocd.argoproj.io/` annotations.
    pub(crate) fn manifest(kind: &str, name: &str, annotations: &[(&str, &str)]) -> Value {
        let entry =
            |&(key, value): &(&str, &str)| (format!("argocd.argoproj.io/{key}"), json!(value));
        let annotations: Value = annotations.iter().map(entry).collect();
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "annotations": annotations}})
    }

    /// Each manifest as an object that does not exist yet.
    pub(crate) fn missing(desired: &Desired) -> Vec<Item<'_>> {
        let state = |object: &DesiredObject| {
            if object.directives.is_hook() { State::Hook } else { State::Missing }
        };
        desired.objects.iter().map(|object| Item::declared(object, None, state(object))).collect()
    }

    /// A live object that is no longer declared.
    pub(crate) fn extra(object: Value) -> Item<'static> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let key =
            ObjectKey::new("", &text(&object["kind"]), "shop", &text(&object["metadata"]["name"]));
        let live = Live::new(&key, object, &Tracking::new(&Settings::default()), None);
        Item {
            key,
            version: "v1".into(),
            declared: None,
            live: Some(live.into()),
            state: State::Extra,
        }
    }
}
