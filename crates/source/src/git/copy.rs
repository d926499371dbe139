//! A bare copy of a repository on disk, read in place.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gix_hash::{ObjectId, Prefix};
use gix_object::tree::EntryKind;
use gix_object::{CommitRef, CommitRefIter, Find, FindHeader, TagRefIter, TreeRefIter};
use hashlink::LruCache;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::target::Refs;
use crate::SourceError;
use crate::scratch::{self, Scratch};
use crate::snapshot::{Folder, Kind, Node, Objects};

const HASH: gix_hash::Kind = gix_hash::Kind::Sha1;
/// The largest commit, tag or tree that is read.
const MAX_STRUCTURE_BYTES: u64 = 8 << 20;
/// The largest object that another may be stored as a difference from.
const MAX_ALLOCATION_BYTES: usize = 128 << 20;
const MAX_TAG_CHAIN: usize = 8;
const SEAL: &[u8] = b"Argocd-gpg-seal";
const FOLDER_CACHE_BYTES: usize = 2 << 20;

/// A commit and its root folder.
#[derive(Clone, Copy)]
pub(super) struct Commit {
    pub id: ObjectId,
    pub tree: ObjectId,
    pub lists_submodules: bool,
}

/// What a check of signatures needs of a commit or an annotated tag.
pub(super) struct Signed {
    /// A GnuPG signature, and the bytes that it covers.
    pub signature: Option<[Vec<u8>; 2]>,
    /// A commit's parents, or a tag's target.
    pub leads_to: Vec<ObjectId>,
    /// Whether its signer vouches for all the history before it.
    pub is_seal: bool,
}

/// A bare repository that is deleted when its last reader is done.
pub(super) struct LocalCopy {
    serial: u64,
    store: Arc<gix_odb::Store>,
    folders: Arc<FolderCache>,
    commits: Mutex<LruCache<ObjectId, Commit>>,
    /// Held while a commit is read. After a fetch, all the apps of a repository want the same one.
    pub reading: tokio::sync::Mutex<()>,
    directory: TempDir,
}

impl LocalCopy {
    pub fn create(scratch: &Scratch, folders: Arc<FolderCache>) -> std::io::Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let directory = scratch.folder()?;
        let objects = directory.path().join("objects");
        fs::create_dir(&objects)?;
        fs::create_dir(directory.path().join("refs"))?;
        fs::write(directory.path().join("HEAD"), "ref: refs/unborn\n")?;
        let options = gix_odb::store::init::Options {
            alloc_limit_bytes: Some(MAX_ALLOCATION_BYTES),
            ..Default::default()
        };
        let store = gix_odb::Store::at_opts(objects, HASH, &mut std::iter::empty(), options)?;
        Ok(Self {
            serial: SERIAL.fetch_add(1, Ordering::Relaxed),
            store: Arc::new(store),
            folders,
            commits: Mutex::new(LruCache::new(64)),
            reading: tokio::sync::Mutex::new(()),
            directory,
        })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Up to `most` refs.
    pub fn refs(&self, most: usize) -> Result<Refs, SourceError> {
        let store = gix_ref::file::Store::at(self.path().to_owned(), HASH);
        let platform = store.iter().map_err(SourceError::damaged)?;
        let mut refs = Refs::new();
        for reference in platform.all().map_err(SourceError::damaged)?.take(most) {
            let reference = reference.map_err(SourceError::damaged)?;
            if let Some(id) = reference.target.try_id() {
                refs.insert(reference.name.as_bstr().to_string().into(), id.to_owned());
            }
        }
        Ok(refs)
    }

    /// Deletes the locks and partial packs of a fetch that was stopped.
    pub fn tidy(&self) {
        let objects = self.path().join("objects");
        for entry in scratch::entries(self.path()) {
            let name = entry.file_name().to_string_lossy();
            if name.ends_with(".lock")
                || (name.starts_with("tmp_") && entry.path().starts_with(&objects))
            {
                // What stays makes the next fetch fail, and then the copy is replaced.
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    /// What [`Self::commit`] last found for `id`, without touching the disk.
    pub fn known_commit(&self, id: ObjectId) -> Option<Commit> {
        self.commits.lock().get(&id).copied()
    }

    /// The commit that `id` is, or is a tag of.
    pub fn commit(&self, id: ObjectId) -> Result<Option<Commit>, SourceError> {
        let mut next = id;
        for _ in 0..MAX_TAG_CHAIN {
            match self.object(next, MAX_STRUCTURE_BYTES)? {
                Some((gix_object::Kind::Tag, Some(data))) => {
                    let target = TagRefIter::from_bytes(&data, HASH).target_id();
                    next = target.map_err(|_| malformed(next))?;
                }
                Some((gix_object::Kind::Commit, Some(data))) => {
                    let tree = CommitRefIter::from_bytes(&data, HASH).tree_id();
                    let tree = tree.map_err(|_| malformed(next))?;
                    let lists_submodules = self.folder(tree)?.get(super::extras::LIST).is_some();
                    let commit = Commit { id: next, tree, lists_submodules };
                    self.commits.lock().insert(id, commit);
                    return Ok(Some(commit));
                }
                _ => break,
            }
        }
        Ok(None)
    }

    /// The annotated tags of `commit`.
    pub fn tags_of(&self, refs: &Refs, commit: ObjectId) -> Result<Vec<ObjectId>, SourceError> {
        let mut tags = Vec::new();
        for (_, &id) in refs.iter().filter(|(name, _)| name.starts_with("refs/tags/")) {
            if let Some((gix_object::Kind::Tag, Some(data))) =
                self.object(id, MAX_STRUCTURE_BYTES)?
                && TagRefIter::from_bytes(&data, HASH).target_id().is_ok_and(|it| it == commit)
            {
                tags.push(id);
            }
        }
        Ok(tags)
    }

    pub fn signed(&self, id: ObjectId) -> Result<Signed, SourceError> {
        let Some((kind, Some(data))) = self.object(id, MAX_STRUCTURE_BYTES)? else {
            return Err(malformed(id));
        };
        let (signature, leads_to, is_seal) = if kind == gix_object::Kind::Tag {
            let target =
                TagRefIter::from_bytes(&data, HASH).target_id().map_err(|_| malformed(id))?;
            let signature = TagRefIter::signature(&data).map(|(it, data)| (it.data.to_vec(), data));
            (signature, vec![target], false)
        } else {
            let commit = CommitRef::from_bytes(&data, HASH).map_err(|_| malformed(id))?;
            let signature = CommitRefIter::signature(&data, HASH).map_err(|_| malformed(id))?;
            let is_seal = commit.message_trailers().any(|it| it.token.eq_ignore_ascii_case(SEAL));
            (signature.map(|(it, data)| (it.to_vec(), data)), commit.parents().collect(), is_seal)
        };
        let signature = signature.filter(|(it, _)| it.starts_with(b"-----BEGIN PGP SIGNATURE"));
        let signature = signature.map(|(it, data)| [it, data.to_bstring().into()]);
        Ok(Signed { signature, leads_to, is_seal })
    }

    /// The one object whose id starts with `prefix`.
    pub fn expand(&self, prefix: Prefix) -> Result<Option<ObjectId>, SourceError> {
        let found = self.store.to_handle_arc().lookup_prefix(prefix, None);
        found.map_err(SourceError::damaged)?.transpose().map_err(|()| {
            SourceError::invalid("targetRevision", "several ids start so; write the whole id")
        })
    }

    pub fn has(&self, id: ObjectId) -> bool {
        gix_object::Exists::exists(&self.store.to_handle_arc(), &id)
    }

    /// An object's kind and, unless it is larger than `limit`, its bytes.
    fn object(&self, id: ObjectId, limit: u64) -> Result<Option<Object>, SourceError> {
        let handle = self.store.to_cache_arc();
        let Some(header) = handle.try_header(&id).map_err(SourceError::damaged)? else {
            return Ok(None);
        };
        if header.size > limit {
            return Ok(Some((header.kind, None)));
        }
        let mut buffer = Vec::new();
        let found = handle.try_find(&id, &mut buffer).map_err(SourceError::damaged)?;
        Ok(found.map(|object| (object.kind, Some(object.data.to_vec()))))
    }
}

type Object = (gix_object::Kind, Option<Vec<u8>>);

fn malformed(id: ObjectId) -> SourceError {
    SourceError::damaged(format!("object {id} is malformed or too large"))
}

impl Objects for LocalCopy {
    fn folder(&self, id: ObjectId) -> Result<Arc<Folder>, SourceError> {
        if let Some(folder) = self.folders.get((self.serial, id)) {
            return Ok(folder);
        }
        let data = self.bytes(id, MAX_STRUCTURE_BYTES)?.ok_or_else(|| malformed(id))?;
        let entries = TreeRefIter::from_bytes(&data, HASH).map(|entry| {
            let entry = entry.map_err(|_| malformed(id))?;
            let kind = match entry.mode.kind() {
                EntryKind::Blob | EntryKind::BlobExecutable => Kind::File,
                EntryKind::Tree => Kind::Folder,
                EntryKind::Link => Kind::Symlink,
                EntryKind::Commit => Kind::Submodule,
            };
            let name = String::from_utf8_lossy(entry.filename);
            // Git itself never writes such a name, and on a disk it would lead elsewhere.
            if matches!(&*name, "" | "." | "..") || name.contains('/') {
                return Err(malformed(id));
            }
            Ok((name.into(), Node { kind, id: entry.oid.to_owned() }))
        });
        let folder = Arc::new(Folder::new(entries.collect::<Result<_, _>>()?));
        self.folders.insert((self.serial, id), folder.clone());
        Ok(folder)
    }

    fn bytes(&self, id: ObjectId, limit: u64) -> Result<Option<Vec<u8>>, SourceError> {
        let missing = || SourceError::damaged("an object is missing");
        Ok(self.object(id, limit)?.ok_or_else(missing)?.1)
    }
}

/// The folders last read from all copies. Each is served only for the copy that it came from.
pub(super) struct FolderCache(Mutex<(LruCache<FolderKey, Arc<Folder>>, usize)>);

type FolderKey = (u64, ObjectId);

impl FolderCache {
    pub fn new() -> Self {
        Self(Mutex::new((LruCache::new_unbounded(), 0)))
    }

    fn get(&self, key: FolderKey) -> Option<Arc<Folder>> {
        self.0.lock().0.get(&key).cloned()
    }

    fn insert(&self, key: FolderKey, folder: Arc<Folder>) {
        let weigh = |folder: &Folder| folder.weight() + 128;
        let (folders, weight) = &mut *self.0.lock();
        *weight += weigh(&folder);
        *weight -= folders.insert(key, folder).as_deref().map_or(0, weigh);
        while *weight > FOLDER_CACHE_BYTES && folders.len() > 1 {
            *weight -= folders.remove_lru().map_or(0, |(_, folder)| weigh(&folder));
        }
    }
}
