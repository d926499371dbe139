//! What a `targetRevision` may mean in Git.

use std::collections::BTreeMap;

use gix_hash::{ObjectId, Prefix};

use crate::{Feature, SourceError};

/// Where the remote's `HEAD` is kept in a copy.
pub(super) const REMOTE_HEAD: &str = "refs/bulkhead/HEAD";
const MAX_REVISION_BYTES: usize = 255;
const MIN_ABBREVIATION: usize = 7;

/// The full name of each ref, and the object that it points to.
pub(super) type Refs = BTreeMap<Box<str>, ObjectId>;

/// What a fetch asks for, beyond `HEAD` and all branches and tags.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Scope {
    Usual,
    /// Such as `refs/pull/1/head`.
    Ref(String),
    /// One that no branch or tag leads to.
    Commit(ObjectId),
}

impl Scope {
    /// The `*` after a single name keeps the fetch from failing where that ref does not exist.
    pub fn refspecs(&self) -> Vec<String> {
        let mirror = |prefix: &str| format!("+{prefix}*:{prefix}*");
        let mut refspecs =
            vec![format!("+HEAD*:{REMOTE_HEAD}*"), mirror("refs/heads/"), mirror("refs/tags/")];
        match self {
            Self::Usual => {}
            Self::Ref(name) => refspecs.push(mirror(name)),
            Self::Commit(id) => refspecs.push(id.to_string()),
        }
        refspecs
    }
}

/// A `targetRevision` that is safe to hand to Git.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Commit(ObjectId),
    /// `HEAD`, a branch, a tag, a full ref or the start of a commit's id.
    Name(String),
}

impl Target {
    pub fn parse(revision: &str) -> Result<Self, SourceError> {
        let name = if revision.is_empty() { "HEAD" } else { revision };
        if let Ok(id) = ObjectId::from_hex(name.as_bytes()) {
            return Ok(Self::Commit(id));
        }
        let is_ref = gix_ref::FullName::try_from(format!("refs/heads/{name}")).is_ok();
        if is_ref && name.len() <= MAX_REVISION_BYTES && !name.starts_with("refs/bulkhead") {
            return Ok(Self::Name(name.to_owned()));
        }
        Err(range_error(name).unwrap_or_else(|| {
            SourceError::invalid("targetRevision", "it must be a branch, a tag, a commit or HEAD")
        }))
    }
}

pub(super) fn scope_of(name: &str) -> Scope {
    let is_usual = name.starts_with("refs/heads/") || name.starts_with("refs/tags/");
    // With fewer parts, the refspec's `*` would take in a whole family such as `refs/pull`.
    if name.starts_with("refs/") && name.matches('/').count() >= 2 && !is_usual {
        Scope::Ref(name.to_owned())
    } else {
        Scope::Usual
    }
}

/// A branch wins over a tag of the same name, as in Argo CD.
pub(super) fn look_up(refs: &Refs, name: &str) -> Option<ObjectId> {
    let get = |prefix| refs.get(format!("{prefix}{name}").as_str()).copied();
    match name {
        "HEAD" => refs.get(REMOTE_HEAD).copied(),
        _ if name.starts_with("refs/") => get(""),
        _ => get("refs/heads/").or_else(|| get("refs/tags/")),
    }
}

pub(super) fn abbreviation(name: &str) -> Option<Prefix> {
    Prefix::from_hex(name).ok().filter(|_| name.len() >= MIN_ABBREVIATION)
}

/// The error for a revision that names no ref and reads like `1.x`, `~1.2` or `>=1.0.0`.
pub(super) fn range_error(revision: &str) -> Option<SourceError> {
    let is_range = revision.starts_with(['<', '>', '=', '~', '^', '*', '!'])
        || revision.ends_with(".x")
        || [".*", "||", " - "].iter().any(|sign| revision.contains(sign));
    is_range.then(|| Feature::VersionRange.needed_by("`targetRevision`"))
}
