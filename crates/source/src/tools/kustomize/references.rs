//! The places where a kustomization, or the configuration of a built-in plugin, names a file.

use serde_json::Value;

/// What a named file or folder is to Kustomize.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// A file of objects, or another kustomization.
    Resource,
    /// As a resource, but its objects configure plugins, which may name files in turn.
    Plugin,
    File,
    /// A file, perhaps after `KEY=`.
    Keyed,
}

/// Each way leads through mappings by key, and through every item of a list.
type Places = &'static [(&'static str, Role)];

pub(super) const IN_KUSTOMIZATION: Places = &[
    ("resources", Role::Resource),
    ("bases", Role::Resource),
    ("components", Role::Resource),
    ("generators", Role::Plugin),
    ("transformers", Role::Plugin),
    ("validators", Role::Plugin),
    ("crds", Role::File),
    ("configurations", Role::File),
    ("openapi.path", Role::File),
    ("patches", Role::File),
    ("patches.path", Role::File),
    ("patchesJson6902.path", Role::File),
    ("patchesStrategicMerge", Role::File),
    ("replacements.path", Role::File),
    ("configMapGenerator.files", Role::Keyed),
    ("configMapGenerator.envs", Role::File),
    ("configMapGenerator.env", Role::File),
    ("secretGenerator.files", Role::Keyed),
    ("secretGenerator.envs", Role::File),
    ("secretGenerator.env", Role::File),
    ("helmCharts.valuesFile", Role::File),
    ("helmCharts.additionalValuesFiles", Role::File),
];

pub(super) const IN_PLUGIN: Places = &[
    ("path", Role::File),
    ("paths", Role::File),
    ("targetFilePath", Role::File),
    ("replacements.path", Role::File),
    ("files", Role::Keyed),
    ("envs", Role::File),
    ("env", Role::File),
    ("valuesFile", Role::File),
    ("additionalValuesFiles", Role::File),
];

/// Whether any value in the files at this place may be a secret.
pub(super) fn is_secret(way: &str) -> bool {
    way.starts_with("secret")
        || way.contains("aluesFile")
        || ["files", "envs", "env"].contains(&way)
}

/// The texts at the end of `way`.
pub(super) fn texts<'a>(value: &'a mut Value, way: &str) -> Vec<&'a mut String> {
    let (step, rest) = way.split_once('.').unwrap_or((way, ""));
    match value {
        Value::String(text) if way.is_empty() => vec![text],
        Value::Array(items) => items.iter_mut().flat_map(|item| texts(item, way)).collect(),
        Value::Object(fields) => {
            let fields = fields.iter_mut().filter(|(key, _)| key.eq_ignore_ascii_case(step));
            fields.flat_map(|(_, field)| texts(field, rest)).collect()
        }
        _ => Vec::new(),
    }
}

/// A field of a mapping. Kustomize ignores the case of keys.
pub(super) fn field<'a>(value: &'a Value, name: &str) -> &'a Value {
    let mut fields = value.as_object().into_iter().flatten();
    fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map_or(&Value::Null, |(_, field)| field)
}
