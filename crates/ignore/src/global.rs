//! The rules that `argocd-cm` sets for all apps.

use std::collections::BTreeMap;
use std::sync::Arc;

use bulkhead_api::names::label;
use bulkhead_api::{IgnoreDifferences, Settings};
use serde::Deserialize;
use serde_json::Value;

use crate::Error;
use crate::rule::{Fields, Scope};

const LEGACY: &str = "resource.customizations";
const COMPARE_OPTIONS: &str = "resource.compareoptions";

/// The `ignoreDifferences` of the settings.
///
/// An unreadable rule is not skipped, since a sync would then overwrite the fields that it
/// protects. It makes [`Rules`](crate::Rules) fail for the kinds that it is for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GlobalRules {
    pub(crate) rules: Arc<[GlobalRule]>,
    /// The label that names an object's owner, if one does.
    pub(crate) tracking_label: Option<String>,
    problems: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct GlobalRule {
    /// `None` if there is no telling which kinds it is for.
    pub scope: Option<Scope>,
    pub fields: Result<Fields, Error>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Legacy {
    ignore_differences: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Lists {
    json_pointers: Option<Vec<String>>,
    jq_path_expressions: Option<Vec<String>>,
    managed_fields_managers: Option<Vec<String>>,
    #[serde(flatten)]
    unknown: BTreeMap<String, Value>,
}

impl GlobalRules {
    /// Reads `resource.customizations.ignoreDifferences.*`, the legacy `resource.customizations`
    /// and `resource.compareoptions`.
    pub fn new(settings: &Settings) -> Self {
        let (mut rules, mut problems) = (Vec::new(), Vec::new());
        let legacy: BTreeMap<String, Option<Legacy>> = read(LEGACY, settings.yaml(LEGACY))
            .unwrap_or_else(|error| {
                rules.push(GlobalRule { scope: None, fields: Err(error) });
                BTreeMap::new()
            });
        let legacy = legacy.iter().filter_map(|(kinds, entry)| {
            let text = entry.as_ref()?.ignore_differences.as_deref()?;
            Some((kinds.clone(), (format!("{LEGACY}: {kinds}"), text)))
        });
        let own_keys = settings.customizations("ignoreDifferences");
        let own_keys = own_keys.map(|(key, kinds, text)| (kinds, (key.to_owned(), text)));
        // A kind's own key replaces its entry in the legacy key.
        for (kinds, (origin, text)) in legacy.chain(own_keys).collect::<BTreeMap<_, _>>() {
            rules.push(GlobalRule::read(&kinds, &origin, text, &mut problems));
        }
        let errors = rules.iter().filter_map(|rule| rule.fields.as_ref().err());
        problems.extend(errors.map(Error::to_string).chain(compare_options_problem(settings)));
        let method = settings.get("application.resourceTrackingMethod");
        let tracking_label = method.filter(|method| method.ends_with("label")).map(|_| {
            settings.get("application.instanceLabelKey").unwrap_or(label::INSTANCE).to_owned()
        });
        Self { rules: rules.into(), tracking_label, problems }
    }

    /// The settings that could not be read or have no effect, and why.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }
}

impl GlobalRule {
    fn read(kinds: &str, origin: &str, text: &str, problems: &mut Vec<String>) -> Self {
        let (group, kind) = kinds.split_once('/').unwrap_or(("", kinds));
        let mut entry =
            IgnoreDifferences { group: group.into(), kind: kind.into(), ..Default::default() };
        let scope = Scope::of(&entry, origin);
        let fields = scope.clone().and(read::<Lists>(origin, text)).and_then(|lists| {
            problems.extend(lists.unknown.keys().map(|name| unknown_field(origin, name)));
            entry.json_pointers = lists.json_pointers.unwrap_or_default();
            entry.jq_path_expressions = lists.jq_path_expressions.unwrap_or_default();
            entry.managed_fields_managers = lists.managed_fields_managers.unwrap_or_default();
            Fields::of(&entry, origin)
        });
        Self { scope: scope.ok(), fields }
    }
}

/// Neither `status` nor the rules of an aggregated role are ever applied or compared, so all that
/// is left to do is to tell whoever asks for `status` to count.
fn compare_options_problem(settings: &Settings) -> Option<String> {
    let options: BTreeMap<String, Value> =
        match read(COMPARE_OPTIONS, settings.yaml(COMPARE_OPTIONS)) {
            Ok(options) => options,
            Err(error) => return Some(error.to_string()),
        };
    let status = options.get("ignoreResourceStatusField")?;
    (!status.is_null() && status != "all" && status != "").then(|| {
        format!(
            "{COMPARE_OPTIONS}: ignoreResourceStatusField has no effect; status is never compared"
        )
    })
}

pub(crate) fn read<T: serde::de::DeserializeOwned>(origin: &str, text: &str) -> Result<T, Error> {
    bulkhead_yaml::from_str(text)
        .map_err(|error| Error { place: origin.into(), cause: error.into() })
}

pub(crate) fn unknown_field(origin: &str, name: &str) -> String {
    format!("{origin}: `{name}` is not a known field, and has no effect")
}
