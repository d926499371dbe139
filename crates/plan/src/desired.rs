//! Turns an app's manifests into the objects that it declares.

use std::collections::HashMap;

use bulkhead_api::{
    AppId, Catalog, GroupKind, HookType, NamespaceMetadata, ObjectKey, split_api_version,
};
use serde_json::{Value, json};

use crate::report::{Problem, condition};
use crate::{Directives, Fingerprint, Tracking, normalize, patch};

/// One manifest, and where it stands.
pub struct Input<'a> {
    /// The manifest as JSON.
    pub json: &'a [u8],
    /// Such as `web/service.yaml:12`.
    pub origin: String,
}

/// What the manifests alone do not say.
pub struct Surroundings<'a> {
    /// The app that declares them.
    pub app: &'a AppId,
    /// The namespace of objects that name none.
    pub namespace: &'a str,
    /// Says which kinds are namespaced.
    pub catalog: &'a Catalog,
    /// How objects are marked as the app's.
    pub tracking: &'a Tracking,
    /// Whether the settings keep Bulkhead away from a kind.
    pub excludes: &'a dyn Fn(&GroupKind) -> bool,
}

/// A manifest that does not say which object it is. Leaving it out would prune that object.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{origin}: {problem}")]
pub struct ManifestError {
    origin: String,
    problem: String,
}

/// One declared object.
#[derive(Clone, Debug)]
pub struct DesiredObject {
    /// For a hook with `generateName`, the name is that prefix.
    pub key: ObjectKey,
    /// The API version of the manifest, without its group.
    pub version: Box<str>,
    /// Where the manifest stands.
    pub origin: Box<str>,
    /// What its annotations ask for.
    pub directives: Directives,
    /// Each run of this hook gets a new name.
    pub generates_name: bool,
    /// Equals [`crate::Live::owned`] if the API server stores the manifest as it is.
    pub fingerprint: Fingerprint,
    /// Why it cannot be sent.
    pub defect: Option<Box<str>>,
    /// An object that must exist before this one passes a dry run, besides its namespace and CRD.
    pub needs: Option<Box<ObjectKey>>,
    /// For a CRD, the kind that it defines.
    pub defines: Option<Box<GroupKind>>,
    /// Compressed, since it is needed only when something changed.
    body: Box<[u8]>,
}

impl DesiredObject {
    /// The namespace that `CreateNamespace=true` asks for. It has no marks, so no app owns it.
    pub fn namespace(
        name: &str,
        metadata: Option<&NamespaceMetadata>,
        tracking: &Tracking,
    ) -> Self {
        let mut body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        body["metadata"]["name"] = name.into();
        patch::merge(&mut body, &tracking.no_marks());
        Self {
            key: ObjectKey::of_namespace(name),
            version: "v1".into(),
            origin: "CreateNamespace=true".into(),
            directives: Directives::default(),
            generates_name: false,
            fingerprint: Fingerprint::of_json(&body),
            defect: None,
            needs: None,
            defines: None,
            body: compress(&body),
        }
    }

    /// What is sent to the API server.
    pub fn body(&self) -> Value {
        let json = lz4_flex::decompress_size_prepended(&self.body).expect("written by `compress`");
        serde_json::from_slice(&json).expect("written by `compress`")
    }
}

/// Everything that an app declares.
#[derive(Clone, Debug, Default)]
pub struct Desired {
    /// The objects and hooks, sorted by key.
    pub objects: Vec<DesiredObject>,
    /// What is odd about the manifests.
    pub warnings: Vec<Problem>,
    /// Changes when any of the objects does.
    pub fingerprint: Fingerprint,
    /// Each kind, and whether discovery called it namespaced.
    scopes: Vec<(GroupKind, Option<bool>)>,
}

impl Desired {
    /// Reads the manifests. Of several for one object, the last counts.
    pub fn new<'a>(
        inputs: impl IntoIterator<Item = Input<'a>>,
        surroundings: &Surroundings,
    ) -> Result<Self, ManifestError> {
        let parsed = inputs.into_iter().map(Parsed::new).collect::<Result<Vec<_>, _>>()?;
        // Only a guess until the CRD is served: `fits` then has the manifests read again.
        let promised: HashMap<GroupKind, bool> = parsed
            .iter()
            .filter_map(|crd| Some((crd.defines()?, crd.body["spec"]["scope"] != "Cluster")))
            .collect();
        let mut desired = Self::default();
        for manifest in parsed {
            let kind = &manifest.kind;
            if (surroundings.excludes)(kind) {
                let message =
                    format!("{}: the settings exclude {kind}, so it is left out", manifest.origin);
                desired.warnings.push((condition::EXCLUDED, message));
                continue;
            }
            let served = surroundings.catalog.kinds.get(kind).map(|info| info.namespaced);
            desired.scopes.push((kind.clone(), served));
            let namespaced = served.or_else(|| promised.get(kind).copied());
            desired.objects.extend(manifest.prepare(
                namespaced,
                surroundings,
                &mut desired.warnings,
            )?);
        }
        desired.scopes.sort();
        desired.scopes.dedup();
        desired.scopes.shrink_to_fit();
        desired.drop_repeats();
        let all: Vec<_> =
            desired.objects.iter().map(|o| (&o.key, &o.version, o.fingerprint)).collect();
        desired.fingerprint = Fingerprint::of(&all);
        Ok(desired)
    }

    fn drop_repeats(&mut self) {
        self.objects.reverse();
        self.objects.sort_by(|one, other| one.key.cmp(&other.key));
        self.objects.dedup_by(|earlier, later| {
            let repeated =
                earlier.key == later.key && !earlier.generates_name && !later.generates_name;
            if repeated {
                let (key, earlier, later) = (&later.key, &earlier.origin, &later.origin);
                let message =
                    format!("{key} stands in both {earlier} and {later}; the latter counts");
                self.warnings.push((condition::REPEATED, message));
            }
            repeated
        });
        self.objects.shrink_to_fit();
    }

    /// Whether `catalog` says the same of every kind as when the manifests were read.
    pub fn fits(&self, catalog: &Catalog) -> bool {
        self.scopes
            .iter()
            .all(|(kind, scope)| catalog.kinds.get(kind).map(|i| i.namespaced) == *scope)
    }

    /// The object or named hook `key`.
    pub fn get(&self, key: &ObjectKey) -> Option<&DesiredObject> {
        self.objects.get(self.objects.partition_point(|o| o.key < *key)).filter(|o| o.key == *key)
    }

    /// Whether any hook runs at `moment`.
    pub fn has_hook(&self, moment: HookType) -> bool {
        self.objects.iter().any(|object| object.directives.runs_at(moment))
    }
}

struct Parsed {
    body: Value,
    origin: String,
    kind: GroupKind,
}

impl Parsed {
    fn new(Input { json, origin }: Input) -> Result<Self, ManifestError> {
        let Ok(body) = serde_json::from_slice::<Value>(json) else {
            return Err(ManifestError { origin, problem: "it is nested too deeply".into() });
        };
        let (group, _) = split_api_version(body["apiVersion"].as_str().unwrap_or_default());
        let kind = GroupKind::new(group, body["kind"].as_str().unwrap_or_default());
        Ok(Self { body, origin, kind })
    }

    fn defines(&self) -> Option<GroupKind> {
        let spec = self.body.get("spec").filter(|_| self.kind.is_crd())?;
        Some(GroupKind::new(spec["group"].as_str()?, spec["names"]["kind"].as_str()?))
    }

    fn error(&self, problem: impl Into<String>) -> ManifestError {
        ManifestError { origin: self.origin.clone(), problem: problem.into() }
    }

    /// The text of `metadata.FIELD`, which must be fit for a URL's path.
    fn identifier(&self, field: &str) -> Result<Option<&str>, ManifestError> {
        match &self.body["metadata"][field] {
            Value::Null => Ok(None),
            Value::String(text) if matches!(&**text, "." | "..") || text.contains(['/', '%']) => {
                Err(self.error(format!("metadata.{field} {text:?} is not a valid name")))
            }
            Value::String(text) => Ok(Some(text.as_str()).filter(|text| !text.is_empty())),
            _ => Err(self.error(format!("metadata.{field} is not a string; put it in quotes"))),
        }
    }

    fn key(
        &self,
        namespaced: Option<bool>,
        is_hook: bool,
        default_namespace: &str,
    ) -> Result<ObjectKey, ManifestError> {
        let name = match (self.identifier("name")?, self.identifier("generateName")?) {
            (Some(name), _) => name,
            (None, Some(prefix)) if is_hook => prefix,
            (None, Some(_)) => {
                return Err(self.error("only a hook may use generateName; give it metadata.name"));
            }
            (None, None) => return Err(self.error("metadata.name is missing")),
        };
        let namespace =
            match (namespaced, self.identifier("namespace")?.unwrap_or(default_namespace)) {
                (Some(false), _) => "",
                (Some(true), "") => {
                    let remedy = "set metadata.namespace or the app's spec.destination.namespace";
                    return Err(
                        self.error(format!("{} {name} needs a namespace; {remedy}", self.kind))
                    );
                }
                (_, namespace) => namespace,
            };
        Ok(ObjectKey { kind: self.kind.clone(), namespace: namespace.into(), name: name.into() })
    }

    /// A skipped manifest still declares its object, which keeps that from being pruned. `None`
    /// if it names none.
    fn prepare(
        mut self,
        namespaced: Option<bool>,
        surroundings: &Surroundings,
        warnings: &mut Vec<Problem>,
    ) -> Result<Option<DesiredObject>, ManifestError> {
        let complain = |complaint| {
            warnings.push((condition::MANIFEST, format!("{}: {complaint}", self.origin)))
        };
        let directives = Directives::read(&self.body, complain);
        let key = match self.key(namespaced, directives.is_hook(), surroundings.namespace) {
            Err(_) if directives.is_skipped() => return Ok(None),
            key => key?,
        };
        let generates_name = self.identifier("name")?.is_none();
        let defect = normalize::manifest(&mut self.body, &key).err().map(|error| error.to_string());
        let defect = defect.or_else(|| metadata_defect(&self.body));
        patch::merge(
            &mut self.body,
            &surroundings.tracking.marks(surroundings.app, &key, surroundings.namespace),
        );
        Ok(Some(DesiredObject {
            version: split_api_version(self.body["apiVersion"].as_str().unwrap_or_default())
                .1
                .into(),
            needs: needs(&key, &self.body).map(Box::new),
            defines: self.defines().map(Box::new),
            defect: defect.map(Into::into),
            body: compress(&self.body),
            fingerprint: Fingerprint::of_json(&normalize::comparable(self.body)),
            origin: self.origin.into(),
            key,
            directives,
            generates_name,
        }))
    }
}

fn compress(body: &Value) -> Box<[u8]> {
    lz4_flex::compress_prepend_size(&serde_json::to_vec(body).unwrap_or_default()).into()
}

/// An unquoted `sync-wave: 1` or `Prune` guard must not be read as no annotation at all.
fn metadata_defect(body: &Value) -> Option<String> {
    ["labels", "annotations"].into_iter().find_map(|field| match &body["metadata"][field] {
        Value::Null => None,
        Value::Object(map) => {
            let (key, _) = map.iter().find(|(_, value)| !value.is_string())?;
            Some(format!("the value of `metadata.{field}.{key}` is not a string; put it in quotes"))
        }
        _ => Some(format!("`metadata.{field}` must be a map of strings")),
    })
}

fn needs(key: &ObjectKey, body: &Value) -> Option<ObjectKey> {
    if key.kind.is("", "Pod") {
        return Some(ObjectKey::new(
            "",
            "ServiceAccount",
            &key.namespace,
            body["spec"]["serviceAccountName"].as_str()?,
        ));
    }
    let (kind, name) = (body["roleRef"]["kind"].as_str()?, body["roleRef"]["name"].as_str()?);
    Some(ObjectKey::new(
        &key.kind.group,
        kind,
        if kind == "Role" { &key.namespace } else { "" },
        name,
    ))
}

#[cfg(test)]
pub(crate) mod tests {
    use bulkhead_api::{KindInfo, Settings};

    use super::*;

    pub(crate) fn read(manifests: &[Value]) -> Result<Desired, ManifestError> {
        let mut catalog = Catalog::default();
        for (group, kind, namespaced) in [("", "ConfigMap", true), ("", "Namespace", false)] {
            catalog.kinds.insert(
                GroupKind::new(group, kind),
                KindInfo { namespaced, ..KindInfo::default() },
            );
        }
        let surroundings = Surroundings {
            app: &AppId { namespace: "team".into(), name: "cart".into() },
            namespace: "shop",
            catalog: &catalog,
            tracking: &Tracking::new(&Settings::new("argocd", &[])),
            excludes: &|kind| kind.kind == "Event",
        };
        let texts: Vec<String> = manifests.iter().map(Value::to_string).collect();
        let inputs = texts
            .iter()
            .zip(1..)
            .map(|(json, line)| Input { json: json.as_bytes(), origin: format!("a.yaml:{line}") });
        Desired::new(inputs, &surroundings)
    }

    fn manifest(kind: &str, metadata: Value) -> Value {
        json!({"apiVersion": "v1", "kind": kind, "metadata": metadata})
    }

    #[test]
    fn discovery_and_not_the_manifest_decides_the_scope() {
        let desired = read(&[
            manifest("Namespace", json!({"name": "a", "namespace": "shop"})),
            manifest("ConfigMap", json!({"name": "a"})),
        ]);
        let keys: Vec<String> =
            desired.unwrap().objects.iter().map(|o| o.key.to_string()).collect();
        assert_eq!(keys, ["ConfigMap shop/a", "Namespace a"]);
    }

    #[test]
    fn the_last_of_two_manifests_counts_and_an_excluded_kind_does_not() {
        let repeated = manifest("ConfigMap", json!({"name": "a"}));
        let desired =
            read(&[repeated.clone(), repeated, manifest("Event", json!({"name": "e"}))]).unwrap();
        assert_eq!(desired.objects.iter().map(|o| &*o.origin).collect::<Vec<_>>(), ["a.yaml:2"]);
        let types: Vec<&str> = desired.warnings.iter().map(|(kind, _)| *kind).collect();
        assert_eq!(types, ["ExcludedResourceWarning", "RepeatedResourceWarning"]);
    }

    #[test]
    fn a_manifest_without_a_usable_name_is_an_error_with_its_place() {
        for metadata in [
            json!({}),
            json!("x"),
            json!({"name": 7}),
            json!({"name": "a/status"}),
            json!({"generateName": "a-"}),
        ] {
            let error = read(&[manifest("ConfigMap", metadata)]).unwrap_err();
            assert!(error.to_string().starts_with("a.yaml:1: "), "{error}");
        }
    }

    #[test]
    fn a_manifest_cannot_choose_its_owner() {
        let forged = json!({"name": "a", "annotations": {"argocd.argoproj.io/tracking-id": "other:/ConfigMap:shop/a"}});
        let body = read(&[manifest("ConfigMap", forged)]).unwrap().objects[0].body();
        assert_eq!(
            body["metadata"]["annotations"]["argocd.argoproj.io/tracking-id"],
            "team_cart:/ConfigMap:shop/a"
        );
    }
}
