//! The files by which a repository overrides the options of a source.

use std::borrow::Cow;

use bulkhead_api::ApplicationSource;
use serde_json::{Map, Value, json};

use super::{Site, ToolError, read_yaml};
use crate::SourceError;

/// All else says where the files are, which the project has judged already.
const FIELDS: [&str; 4] = ["directory", "helm", "kustomize", "plugin"];

/// The source with the folder's overrides for all apps merged in, and then those for this app.
pub(crate) fn apply<'a>(site: &Site<'a>) -> Result<Cow<'a, ApplicationSource>, SourceError> {
    let admitted = &site.context.admitted;
    let app = admitted.app().instance_name(admitted.control_namespace());
    let mut spec = Cow::Borrowed(site.spec);
    for name in [".argocd-source.yaml", &format!(".argocd-source-{app}.yaml")] {
        let path = site.locate(name);
        let Some(mut patch) = read_yaml::<Map<String, Value>>(site.snapshot(), &path)? else {
            continue;
        };
        patch.retain(|field, _| FIELDS.contains(&&**field));
        let mut merged = json!(spec);
        json_patch::merge(&mut merged, &patch.into());
        let merged = bulkhead_yaml::from_str(&merged.to_string());
        spec = Cow::Owned(merged.map_err(|error| ToolError::file(&path, error.cause))?);
    }
    Ok(spec)
}
