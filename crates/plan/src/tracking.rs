//! The marks that tie an object to its app.

use bulkhead_api::names::{FIELD_MANAGER, annotation, label};
use bulkhead_api::{AppId, ObjectKey, Settings};
use serde_json::{Value, json};

use crate::patch::merge;

const LONGEST_LABEL_VALUE: usize = 63;

/// Whose an object is, going by its marks. Tenants can write those, so this is a claim.
#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    /// It has no marks, or they were copied from another object.
    Nobody,
    /// An app of this installation, which need not exist.
    App(AppId),
    /// An app of another installation.
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Method {
    Annotation,
    AnnotationAndLabel,
    Label,
}

/// How an installation marks its objects.
#[derive(Clone, Debug, PartialEq)]
pub struct Tracking {
    method: Method,
    label_key: String,
    installation_id: Option<String>,
    control_namespace: String,
}

impl Tracking {
    /// Reads `application.resourceTrackingMethod`, `application.instanceLabelKey` and `installationID`.
    pub fn new(settings: &Settings) -> Self {
        Self {
            method: match settings.get("application.resourceTrackingMethod") {
                Some("label") => Method::Label,
                Some("annotation+label") => Method::AnnotationAndLabel,
                _ => Method::Annotation,
            },
            label_key: settings
                .get("application.instanceLabelKey")
                .unwrap_or(label::INSTANCE)
                .into(),
            installation_id: settings.get("installationID").map(Into::into),
            control_namespace: settings.control_namespace.clone(),
        }
    }

    /// The label selector that finds this installation's objects.
    pub fn selector(&self) -> String {
        format!("{}={}", label::INSTALLATION, self.control_namespace)
    }

    /// A patch with just the labels by which `app`'s objects are watched.
    pub fn watch_labels(&self, app: &AppId) -> Value {
        let hash = stable_hash(&app.instance_name(&self.control_namespace));
        let bucket = hash.to_be_bytes().into_iter().fold(0, |bucket, byte| bucket ^ byte);
        json!({"metadata": {"labels": {
            label::INSTALLATION: self.control_namespace,
            label::BUCKET: bucket.to_string(),
        }}})
    }

    /// A patch with all the marks of `app`'s object `key`. As in Argo CD, the tracking id of a
    /// cluster-scoped object holds the app's destination namespace.
    pub fn marks(&self, app: &AppId, key: &ObjectKey, destination_namespace: &str) -> Value {
        let instance = app.instance_name(&self.control_namespace);
        let mut marks = self.watch_labels(app);
        let metadata = &mut marks["metadata"];
        if self.method != Method::Label {
            let namespace =
                if key.namespace.is_empty() { destination_namespace } else { &key.namespace };
            let (group, kind, name) = (&key.kind.group, &key.kind.kind, &key.name);
            metadata["annotations"][annotation::TRACKING_ID] =
                format!("{instance}:{group}/{kind}:{namespace}/{name}").into();
        }
        if let Some(id) = &self.installation_id {
            metadata["annotations"][annotation::INSTALLATION_ID] = id.as_str().into();
        }
        metadata["labels"][&self.label_key] = match self.method {
            Method::Annotation => Value::Null,
            // A shortened name could be another app's, so a long one is left for the server to refuse.
            Method::Label => instance.into(),
            Method::AnnotationAndLabel => {
                let short = &instance[..instance.floor_char_boundary(LONGEST_LABEL_VALUE)];
                short.trim_end_matches(['-', '_', '.']).into()
            }
        };
        crate::normalize::drop_nulls(&mut marks);
        marks
    }

    /// A patch that removes all marks.
    pub fn no_marks(&self) -> Value {
        let mut patch = json!({"metadata": {
            "labels": {label::INSTALLATION: null, label::BUCKET: null},
            "annotations": {annotation::TRACKING_ID: null, annotation::INSTALLATION_ID: null},
        }});
        if self.method != Method::Annotation {
            patch["metadata"]["labels"][&self.label_key] = Value::Null;
        }
        patch
    }

    /// Gives `object` the marks that `live` has, so that a comparison sees only the rest.
    pub fn copy_marks(&self, live: &Value, object: &mut Value) {
        let mut patch = json!({});
        let annotations = [annotation::TRACKING_ID, annotation::INSTALLATION_ID];
        let labels = (self.method != Method::Annotation).then_some(("labels", &*self.label_key));
        for (map, key) in annotations.map(|key| ("annotations", key)).into_iter().chain(labels) {
            patch["metadata"][map][key] = live["metadata"][map][key].clone();
        }
        merge(object, &patch);
    }

    /// Whose `object` is. Its key must be `key`.
    pub fn owner(&self, key: &ObjectKey, object: &Value) -> Owner {
        let metadata = &object["metadata"];
        let instance = match self.method {
            Method::Label => metadata["labels"][&self.label_key]
                .as_str()
                .filter(|_| bulkhead_fields::entries(object).any(|e| e.manager == FIELD_MANAGER)),
            _ => metadata["annotations"][annotation::TRACKING_ID]
                .as_str()
                .and_then(|id| instance_of(id, key)),
        };
        let Some(instance) = instance else { return Owner::Nobody };
        let installation = metadata["labels"][label::INSTALLATION].as_str();
        let id = metadata["annotations"][annotation::INSTALLATION_ID].as_str();
        let is_ours = match installation {
            Some(namespace) => namespace == self.control_namespace,
            None => id == self.installation_id.as_deref(),
        };
        if is_ours {
            Owner::App(AppId::from_instance_name(instance, &self.control_namespace))
        } else {
            Owner::Foreign
        }
    }
}

/// FNV-1a. What it yields is stored in labels and names, so it may never change.
pub(crate) fn stable_hash(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// The app in a tracking id, if the id names the object `key`.
fn instance_of<'a>(id: &'a str, key: &ObjectKey) -> Option<&'a str> {
    let mut parts = id.splitn(3, ':');
    let (instance, kind, place) = (parts.next()?, parts.next()?, parts.next()?);
    let ((group, kind), (namespace, name)) = (kind.split_once('/')?, place.split_once('/')?);
    let names_it = key.kind.is(group, kind)
        && name == key.name
        && (key.namespace.is_empty() || namespace == key.namespace);
    names_it.then_some(instance)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tracking(settings: &[(&str, &str)]) -> Tracking {
        Tracking::new(&Settings::new("argocd", settings))
    }

    fn app(namespace: &str) -> AppId {
        AppId { namespace: namespace.into(), name: "cart".into() }
    }

    #[test]
    fn stored_marks_never_change() {
        let key = ObjectKey::new("apps", "Deployment", "shop", "web");
        assert_eq!(
            tracking(&[]).marks(&app("team"), &key, "other"),
            json!({"metadata": {
                "annotations": {"argocd.argoproj.io/tracking-id": "team_cart:apps/Deployment:shop/web"},
                "labels": {"bulkhead.dev/installation": "argocd", "bulkhead.dev/bucket": "179"},
            }})
        );
    }

    #[test]
    fn marks_name_their_app_only_on_their_own_object() {
        let role = ObjectKey::new("rbac.authorization.k8s.io", "ClusterRole", "", "shop:cart");
        let marked = tracking(&[]).marks(&app("argocd"), &role, "shop");
        assert_eq!(tracking(&[]).owner(&role, &marked), Owner::App(app("argocd")));
        let copy = ObjectKey { name: "copy".into(), ..role };
        assert_eq!(tracking(&[]).owner(&copy, &marked), Owner::Nobody);
    }

    #[test]
    fn another_installations_object_is_foreign() {
        let key = ObjectKey::new("", "ConfigMap", "shop", "web");
        let theirs = Tracking::new(&Settings::new("other", &[])).marks(&app("other"), &key, "");
        assert_eq!(tracking(&[]).owner(&key, &theirs), Owner::Foreign);
        let argos = json!({"metadata": {"annotations": {
            annotation::TRACKING_ID: "cart:/ConfigMap:shop/web",
            annotation::INSTALLATION_ID: "east",
        }}});
        assert_eq!(tracking(&[]).owner(&key, &argos), Owner::Foreign);
        assert_eq!(
            tracking(&[("installationID", "east")]).owner(&key, &argos),
            Owner::App(app("argocd"))
        );
    }

    #[test]
    fn a_label_counts_only_with_our_field_manager() {
        let by_label = tracking(&[("application.resourceTrackingMethod", "label")]);
        let key = ObjectKey::new("", "Endpoints", "shop", "web");
        let mut object = by_label.marks(&app("team"), &key, "");
        assert_eq!(by_label.owner(&key, &object), Owner::Nobody);
        object["metadata"]["managedFields"] = json!([{"manager": FIELD_MANAGER}]);
        assert_eq!(by_label.owner(&key, &object), Owner::App(app("team")));
    }
}
