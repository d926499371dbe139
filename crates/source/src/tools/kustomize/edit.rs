//! Makes the changes of `source.kustomize` as `kustomize edit` would, without a process for each.

use std::collections::BTreeMap;

use bulkhead_api::{KustomizeSource, StringMap};
use serde_json::{Map, Value, json};

use super::remote::Remote;
use crate::SourceError;
use crate::tools::variables::Variables;
use crate::tools::{Site, ToolError};

/// In an image override, it keeps that part of what the kustomization has.
const KEEP: &str = "*";

pub(super) fn apply(
    site: &Site,
    options: &KustomizeSource,
    kustomization: &mut Value,
    path: &str,
) -> Result<(), SourceError> {
    let Value::Object(fields) = kustomization else { return Ok(()) };
    let (mut file, variables) = (File { fields, path }, Variables::of(site));
    let texts = [
        ("namePrefix", &options.name_prefix),
        ("nameSuffix", &options.name_suffix),
        ("namespace", &options.namespace),
    ];
    for (name, text) in texts.into_iter().filter(|(_, text)| !text.is_empty()) {
        *file.field(name) = json!(text);
    }
    if !options.images.is_empty() {
        let images = options.images.iter().map(|image| parse_image(&variables.expand(image)));
        set_images(file.list("images")?, images.collect::<Result<_, _>>()?);
    }
    for replicas in &options.replicas {
        let count = json!(replicas.count);
        let count = count.as_u64().or_else(|| count.as_str()?.parse().ok());
        let invalid = || SourceError::invalid("kustomize.replicas", "`count` must be a number");
        let list = file.list("replicas")?;
        list.retain(|entry| entry["name"] != *replicas.name);
        list.push(json!({"name": replicas.name, "count": count.ok_or_else(invalid)?}));
    }
    let expanded = |pairs: &StringMap| -> StringMap {
        pairs.iter().map(|(key, value)| (key.clone(), variables.expand(value))).collect()
    };
    if !options.common_labels.is_empty() {
        let pairs = file.labels(options)?;
        add_pairs(pairs, &expanded(&options.common_labels), options.force_common_labels, "Labels")?;
    }
    if !options.common_annotations.is_empty() {
        let given = &options.common_annotations;
        let given = if options.common_annotations_envsubst { &expanded(given) } else { given };
        let pairs = file.field("commonAnnotations");
        add_pairs(pairs, given, options.force_common_annotations, "Annotations")?;
    }
    for patch in &options.patches {
        file.list("patches")?.push(json!(patch));
    }
    for component in &options.components {
        let may_skip = options.ignore_missing_components && Remote::parse(component).is_none();
        if may_skip && site.snapshot().find(&site.locate(component))?.is_none() {
            continue;
        }
        let list = file.list("components")?;
        if !list.iter().any(|known| known == component) {
            list.push(json!(component));
        }
    }
    Ok(())
}

struct File<'a> {
    fields: &'a mut Map<String, Value>,
    path: &'a str,
}

impl File<'_> {
    /// Kustomize ignores the case of keys.
    fn field(&mut self, name: &str) -> &mut Value {
        let key = self.fields.keys().find(|key| key.eq_ignore_ascii_case(name));
        let key = key.map_or(name, String::as_str).to_owned();
        self.fields.entry(key).or_insert(Value::Null)
    }

    fn list(&mut self, name: &str) -> Result<&mut Vec<Value>, SourceError> {
        let invalid = ToolError::file(self.path, format!("`{name}` must be a list"));
        let field = self.field(name);
        if field.is_null() {
            *field = json!([]);
        }
        field.as_array_mut().ok_or(invalid)
    }

    /// The mapping that the app's labels go into.
    fn labels(&mut self, options: &KustomizeSource) -> Result<&mut Value, SourceError> {
        let on_templates = options.label_include_templates;
        if !options.label_without_selector {
            if on_templates {
                let problem = "it needs `labelWithoutSelector`";
                return Err(SourceError::invalid("kustomize.labelIncludeTemplates", problem));
            }
            return Ok(self.field("commonLabels"));
        }
        let list = self.list("labels")?;
        let fits = |entry: &Value| {
            entry.is_object()
                && entry["includeSelectors"] != true
                && (entry["includeTemplates"] == true) == on_templates
        };
        let index = list.iter().position(fits).unwrap_or_else(|| {
            list.push(json!({"includeTemplates": on_templates}));
            list.len() - 1
        });
        Ok(&mut list[index]["pairs"])
    }
}

fn add_pairs(
    to: &mut Value,
    pairs: &StringMap,
    force: bool,
    what: &str,
) -> Result<(), SourceError> {
    let mut all = to.as_object().cloned().unwrap_or_default();
    for (key, value) in pairs {
        if all.insert(key.clone(), json!(value)).is_some() && !force {
            let problem = format!("the kustomization has `{key}` already; set `forceCommon{what}`");
            return Err(SourceError::invalid("kustomize", problem));
        }
    }
    *to = all.into();
    Ok(())
}

/// Reads `[OLD=]NEW[:TAG][@DIGEST]`.
fn parse_image(text: &str) -> Result<Value, SourceError> {
    let (old, new) = text.split_once('=').map_or((None, text), |(old, new)| (Some(old), new));
    let (new, digest) = new.split_once('@').unwrap_or((new, ""));
    let tagged = new.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (name, tag) = tagged.unwrap_or((new, ""));
    if name.is_empty() || (old.is_none() && tagged.is_none() && digest.is_empty()) {
        let problem = format!("`{text}` changes nothing; write `NAME:TAG` or `OLD=NEW`");
        return Err(SourceError::invalid("kustomize.images", problem));
    }
    let (name, new_name) = old.map_or((name, ""), |old| (old, name));
    Ok(json!({"name": name, "newName": new_name, "newTag": tag, "digest": digest}))
}

/// Overrides apply one after another, so their order counts: it is that of their names.
fn set_images(list: &mut Vec<Value>, overrides: Vec<Value>) {
    let name = |image: &Value| image["name"].as_str().unwrap_or_default().to_owned();
    let mut images: BTreeMap<_, _> = list.drain(..).rev().map(|it| (name(&it), it)).collect();
    let known = images.clone();
    for mut image in overrides {
        for part in ["newName", "newTag", "digest"] {
            if image[part] == KEEP {
                image[part] = known.get(&name(&image)).map_or(Value::Null, |it| it[part].clone());
            }
        }
        images.insert(name(&image), image);
    }
    list.extend(images.into_values());
}
