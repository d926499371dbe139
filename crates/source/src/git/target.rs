//! What a `targetRevision` may mean in Git.

use std::collections::BTreeMap;

use gix_hash::{ObjectId, Prefix};

use crate::SourceError;
use crate::fetch::Wanted;
use crate::version::{Range, Version};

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
    Refs(Vec<String>),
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
            Self::Refs(names) => refspecs.extend(names.iter().map(|name| mirror(name))),
            Self::Commit(id) => refspecs.push(id.to_string()),
        }
        refspecs
    }
}

/// A `targetRevision` that is safe to hand to Git.
pub(super) enum Target<'a> {
    Commit(ObjectId),
    Name(Name<'a>),
}

pub(super) struct Name<'a> {
    /// `HEAD`, a branch, a tag, a full ref or the start of a commit's id.
    pub text: String,
    /// What the text means as a range, and what the tags that it chooses from start with.
    range: Option<(Range, &'a str)>,
}

impl<'a> Target<'a> {
    pub fn parse(Wanted { revision, tag_prefix, .. }: Wanted<'a>) -> Result<Self, SourceError> {
        if let Ok(id) = ObjectId::from_hex(revision.as_bytes()) {
            return Ok(Self::Commit(id));
        }
        let range = Range::parse_unless_version(revision).map(|range| (range, tag_prefix));
        let text = match revision {
            "" => "HEAD".to_owned(),
            _ if Version::parse(revision).is_some() => format!("{tag_prefix}{revision}"),
            _ => revision.to_owned(),
        };
        let is_ref = gix_ref::FullName::try_from(format!("refs/heads/{text}")).is_ok()
            && text.len() <= MAX_REVISION_BYTES
            && !text.starts_with("refs/bulkhead");
        if is_ref || range.is_some() {
            return Ok(Self::Name(Name { text, range }));
        }
        let problem = "it must be a branch, a tag, a commit, a range of versions or HEAD";
        Err(SourceError::invalid("targetRevision", problem))
    }
}

impl Name<'_> {
    /// As in Argo CD, a tag in the range wins over a branch with a name such as `1.x`.
    pub fn look_up(&self, refs: &Refs) -> Option<ObjectId> {
        let highest = self.range.as_ref().and_then(|(range, prefix)| {
            let start = format!("refs/tags/{prefix}");
            range.highest(
                refs.iter().filter_map(|(name, id)| Some((name.strip_prefix(&start)?, *id))),
            )
        });
        highest.or_else(|| look_up(refs, &self.text))
    }
}

/// Whether `name` is a ref that is fetched only when it is asked for.
pub(super) fn is_unusual(name: &str) -> bool {
    let usual = ["refs/heads/", "refs/tags/", REMOTE_HEAD];
    // With fewer parts, the refspec's `*` would take in a whole family such as `refs/pull`.
    name.starts_with("refs/")
        && name.matches('/').count() >= 2
        && !usual.iter().any(|start| name.starts_with(start))
}

pub(super) fn scope_of(name: &str) -> Scope {
    if is_unusual(name) { Scope::Refs(vec![name.to_owned()]) } else { Scope::Usual }
}

/// A branch wins over a tag of the same name, as in Argo CD.
fn look_up(refs: &Refs, name: &str) -> Option<ObjectId> {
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
