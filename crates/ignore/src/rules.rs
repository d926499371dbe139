//! All the rules that hold for one app.

use std::sync::Arc;

use bulkhead_api::names::{annotation, label};
use bulkhead_api::{IgnoreDifferences, ObjectKey};
use bulkhead_fields::FieldSet;
use serde_json::Value;

use crate::global::GlobalRule;
use crate::jq::Budget;
use crate::keep::{Live, keep};
use crate::mask::Mask;
use crate::rule::{Fields, Scope};
use crate::{Cause, Error, GlobalRules, managers};

pub(crate) const MAX_APP_RULES: usize = 1000;
pub(crate) const MAX_APP_PATH_BYTES: usize = 64 << 10;

/// The fields that one app's comparisons leave out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    global: Arc<[GlobalRule]>,
    own: Vec<(Scope, Fields)>,
    tracking_label: Option<String>,
}

impl Rules {
    /// The global rules together with an app's `spec.ignoreDifferences`.
    pub fn new(global: &GlobalRules, entries: &[IgnoreDifferences]) -> Result<Self, Error> {
        let paths = entries
            .iter()
            .flat_map(|entry| entry.json_pointers.iter().chain(&entry.jq_path_expressions));
        if entries.len() > MAX_APP_RULES
            || paths.map(String::len).sum::<usize>() > MAX_APP_PATH_BYTES
        {
            return Err(Error { place: "spec.ignoreDifferences".into(), cause: Cause::TooMany });
        }
        let own = entries.iter().enumerate().map(|(index, entry)| {
            let origin = format!("spec.ignoreDifferences[{index}]");
            Ok((Scope::of(entry, &origin)?, Fields::of(entry, &origin)?))
        });
        Ok(Self {
            global: global.rules.clone(),
            tracking_label: global.tracking_label.clone(),
            own: own.collect::<Result<_, Error>>()?,
        })
    }

    /// Whether any rule is for this object. If none is, the other methods change nothing.
    pub fn applies_to(&self, key: &ObjectKey) -> bool {
        self.covering(key).next().is_some()
    }

    /// Removes the ignored fields from `object`, which is either side of a comparison.
    /// `live` must still have its `managedFields`.
    pub fn strip(&self, key: &ObjectKey, live: &Value, object: &mut Value) -> Result<(), Error> {
        self.mask(key, live, object)?.strip(object);
        Ok(())
    }

    /// Gives the ignored fields of `desired` their values in `live`, for `RespectIgnoreDifferences`.
    /// What names the object and its owner stays as declared. On an error `desired` is unchanged.
    pub fn keep_live(
        &self,
        key: &ObjectKey,
        live: &Value,
        desired: &mut Value,
    ) -> Result<(), Error> {
        if !self.applies_to(key) || !live.is_object() || !desired.is_object() {
            return Ok(());
        }
        // A manager's fields that the manifest does not declare need no keeping: an apply leaves them.
        let (mask, live_mask) =
            (self.mask(key, live, desired)?, self.mask(key, &Value::Null, live)?);
        let managed = FieldSet::of(live, |_| true);
        let mut declared = desired.clone();
        keep(desired, &mask, Live { value: live, mask: &live_mask, managed: Some(managed.root()) });
        restore_identity(&mut declared, desired, self.tracking_label.as_deref());
        Ok(())
    }

    fn covering<'a>(
        &'a self,
        key: &ObjectKey,
    ) -> impl Iterator<Item = Result<&'a Fields, &'a Error>> {
        let global = self.global.iter().map(|rule| (rule.scope.as_ref(), rule.fields.as_ref()));
        let own = self.own.iter().map(|(scope, fields)| (Some(scope), Ok(fields)));
        let all = global.chain(own);
        all.filter(|(scope, _)| scope.is_none_or(|scope| scope.covers(key)))
            .map(|(_, fields)| fields)
    }

    fn mask(&self, key: &ObjectKey, live: &Value, object: &Value) -> Result<Mask, Error> {
        let (mut mask, mut budget) = (Mask::default(), Budget::default());
        let rules = self.covering(key).collect::<Result<Vec<_>, _>>().map_err(Error::clone)?;
        let trusted: Vec<&str> =
            rules.iter().flat_map(|rule| &rule.managers).map(String::as_str).collect();
        managers::mark(&trusted, live, object, &mut mask);
        for rule in rules {
            rule.pointers.iter().for_each(|pointer| pointer.mark(object, &mut mask));
            for path in &rule.jq_paths {
                let marked = path.mark(object, &mut mask, &mut budget);
                marked.map_err(|cause| Error::new(&rule.origin, path.as_str(), cause))?;
            }
        }
        // By now a Secret's `stringData` has become `data`.
        if key.kind.is_secret() {
            mask.extend_to("stringData", "data");
        }
        Ok(mask)
    }
}

/// Undoes what a wide rule such as `/metadata` took from the live object and must not be sent.
fn restore_identity(declared: &mut Value, kept: &mut Value, tracking_label: Option<&str>) {
    const KEEPABLE: [&str; 4] = ["labels", "annotations", "finalizers", "ownerReferences"];
    let mut metadata = declared["metadata"].clone();
    for name in KEEPABLE {
        copy_field(&kept["metadata"], &mut metadata, name);
    }
    let marks = [
        ("annotations", annotation::TRACKING_ID),
        ("annotations", annotation::INSTALLATION_ID),
        ("annotations", annotation::LAST_APPLIED),
        ("labels", label::INSTALLATION),
        ("labels", label::BUCKET),
    ];
    for (map, name) in marks.into_iter().chain(tracking_label.map(|name| ("labels", name))) {
        let mut entries = metadata[map].clone();
        copy_field(&declared["metadata"][map], &mut entries, name);
        if !entries.is_null() {
            metadata[map] = entries;
        }
    }
    if !metadata.is_null() {
        declared["metadata"] = metadata;
    }
    for name in ["apiVersion", "kind", "metadata", "status"] {
        copy_field(declared, kept, name);
    }
}

/// Makes the field `name` of `to` what it is in `from`, absent included.
fn copy_field(from: &Value, to: &mut Value, name: &str) {
    match (from.get(name), to) {
        (Some(value), to @ (Value::Null | Value::Object(_))) => to[name] = value.clone(),
        (None, Value::Object(to)) => drop(to.remove(name)),
        _ => {}
    }
}
