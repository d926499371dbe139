//! One entry of `ignoreDifferences`, ready to use.

use bulkhead_api::{IgnoreDifferences, ObjectKey};
use bulkhead_glob::Glob;

use crate::jq::JqPath;
use crate::pointer::Pointer;
use crate::{Cause, Error};

/// The objects that a rule is for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scope {
    group: Glob,
    kind: Glob,
    name: String,
    namespace: String,
}

impl Scope {
    pub fn of(entry: &IgnoreDifferences, origin: &str) -> Result<Self, Error> {
        let glob = |text| Glob::new(text).map_err(|cause| Error::new(origin, text, cause.into()));
        Ok(Self {
            group: glob(&entry.group)?,
            kind: glob(&entry.kind)?,
            name: entry.name.clone(),
            namespace: entry.namespace.clone(),
        })
    }

    pub fn covers(&self, key: &ObjectKey) -> bool {
        self.kind.matches(&key.kind.kind)
            && self.group.matches(&key.kind.group)
            && (self.name.is_empty() || self.name == key.name)
            && (self.namespace.is_empty() || self.namespace == key.namespace)
    }
}

/// The fields that a rule ignores.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Fields {
    /// Where the rule is written, for errors.
    pub origin: String,
    pub pointers: Vec<Pointer>,
    pub jq_paths: Vec<JqPath>,
    pub managers: Vec<String>,
}

impl Fields {
    pub fn of(entry: &IgnoreDifferences, origin: &str) -> Result<Self, Error> {
        Ok(Self {
            origin: origin.to_owned(),
            pointers: parse_each(&entry.json_pointers, origin, Pointer::parse)?,
            jq_paths: parse_each(&entry.jq_path_expressions, origin, JqPath::parse)?,
            managers: entry.managed_fields_managers.clone(),
        })
    }
}

fn parse_each<T>(
    texts: &[String],
    origin: &str,
    parse: fn(&str) -> Result<T, Cause>,
) -> Result<Vec<T>, Error> {
    texts.iter().map(|text| parse(text).map_err(|cause| Error::new(origin, text, cause))).collect()
}
