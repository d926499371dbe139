//! The files of a source at one revision, whatever they were fetched from.
//!
//! Tools see a source only through a [`Snapshot`], which resolves every path and symlink itself,
//! so none can lead outside. Files and folders are named by the hash of their content: what a
//! render read can be written down as paths and ids, and checked at another revision by lookups.

use std::sync::Arc;

use gix_hash::ObjectId;
use sha2::{Digest, Sha256};

use crate::{Feature, FileProblem, SourceError};

/// The longest path or symlink target, as on Linux.
pub(crate) const MAX_PATH_BYTES: usize = 4096;
/// How many symlinks one path may pass through, as on Linux.
const MAX_LINKS: usize = 40;

/// A store of files and folders by content.
pub(crate) trait Objects: Send + Sync {
    fn folder(&self, id: ObjectId) -> Result<Arc<Folder>, SourceError>;

    /// The bytes of a file or a symlink, or `None`, unread, if there are more than `limit`.
    fn bytes(&self, id: ObjectId, limit: u64) -> Result<Option<Vec<u8>>, SourceError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    File,
    Folder,
    Symlink,
    Submodule,
}

/// A file, folder or link, apart from its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub kind: Kind,
    pub id: ObjectId,
}

/// The entries of a folder, in the order of their names.
#[derive(Debug)]
pub(crate) struct Folder(Vec<(Box<str>, Node)>);

impl Folder {
    pub fn new(mut entries: Vec<(Box<str>, Node)>) -> Self {
        entries.sort_by(|(left, _), (right, _)| left.cmp(right));
        entries.shrink_to_fit();
        Self(entries)
    }

    pub fn get(&self, name: &str) -> Option<Node> {
        let index = self.0.binary_search_by(|(entry, _)| (**entry).cmp(name)).ok()?;
        Some(self.0[index].1)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, Node)> {
        self.0.iter().map(|(name, node)| (&**name, *node))
    }

    /// An id for a folder that is not one of Git's.
    pub fn content_id(&self) -> ObjectId {
        content_id(self.entries().fold(
            Sha256::new_with_prefix("folder\0"),
            |hash, (name, node)| {
                hash.chain_update(name)
                    .chain_update([0, node.kind as u8])
                    .chain_update(node.id.as_bytes())
            },
        ))
    }

    /// About how much memory it takes.
    pub fn weight(&self) -> usize {
        self.entries().map(|(name, _)| name.len() + 56).sum()
    }
}

/// A file or folder, and its path from the root with no symlink in it.
#[derive(Debug)]
pub(crate) struct Found {
    pub path: String,
    pub node: Node,
}

/// The files of a source at one revision.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub objects: Arc<dyn Objects>,
    pub root: ObjectId,
}

impl Snapshot {
    /// Follows `path` from the root, through any symlinks.
    pub fn find(&self, path: &str) -> Result<Option<Found>, SourceError> {
        let root = Node { kind: Kind::Folder, id: self.root };
        let mut trail: Vec<(String, Node)> = Vec::new();
        let here = |trail: &[(String, Node)]| trail.last().map_or(root, |(_, node)| *node);
        let mut ahead = steps(path).map_err(|problem| problem.at(path))?;
        let mut links = 0;
        while let Some(name) = ahead.pop() {
            if here(&trail).kind != Kind::Folder {
                return Ok(None);
            }
            if name == ".." {
                trail.pop().ok_or_else(|| FileProblem::LeavesRepository.at(path))?;
                continue;
            }
            let Some(node) = self.objects.folder(here(&trail).id)?.get(&name) else {
                return Ok(None);
            };
            match node.kind {
                Kind::File | Kind::Folder => trail.push((name, node)),
                Kind::Submodule => return Err(Feature::Submodules.needed_by(path)),
                Kind::Symlink if links == MAX_LINKS => return Err(FileProblem::LinkLoop.at(path)),
                Kind::Symlink => {
                    links += 1;
                    let target = self.objects.bytes(node.id, MAX_PATH_BYTES as u64)?;
                    let target = target.ok_or(FileProblem::PathTooLong(MAX_PATH_BYTES));
                    let more = target.and_then(|target| steps(&String::from_utf8_lossy(&target)));
                    ahead.extend(more.map_err(|problem| problem.at(path))?);
                }
            }
        }
        let names: Vec<&str> = trail.iter().map(|(name, _)| name.as_str()).collect();
        Ok(Some(Found { path: names.join("/"), node: here(&trail) }))
    }
}

/// The names in a relative path, the last one first.
fn steps(path: &str) -> Result<Vec<String>, FileProblem> {
    if path.starts_with('/') {
        return Err(FileProblem::LeavesRepository);
    }
    if path.len() > MAX_PATH_BYTES {
        return Err(FileProblem::PathTooLong(MAX_PATH_BYTES));
    }
    Ok(path.rsplit('/').filter(|name| !matches!(*name, "" | ".")).map(str::to_owned).collect())
}

/// The path of `name` in `folder`, where the empty path is the root.
pub(crate) fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}

/// A hash, cut to the length of Git's ids.
pub(crate) fn content_id(hash: Sha256) -> ObjectId {
    ObjectId::from_bytes_or_panic(&hash.finalize()[..20])
}
