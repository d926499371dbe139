//! A folder on this machine that stands in for a repository.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bulkhead_policy::RepoUrl;
use gix_hash::ObjectId;
use parking_lot::Mutex;

use crate::fetch::Wanted;
use crate::key::KeyBuilder;
use crate::snapshot::{Folder, Kind, Node, Objects, Snapshot};
use crate::{RepoKey, Revision, SourceError, ToolError};

#[derive(Clone)]
pub(crate) struct Local {
    repository: RepoKey,
    folder: PathBuf,
    revision: Revision,
}

impl Local {
    pub fn new(url: &RepoUrl, folder: PathBuf, revision: &str) -> Self {
        Self { repository: RepoKey::of(url), folder, revision: Revision::new(revision.into()) }
    }

    /// `None` if something else is wanted.
    pub fn open(&self, wanted: &Wanted) -> Option<(Revision, Snapshot)> {
        (wanted.chart.is_none() && RepoKey::of(wanted.url) == self.repository).then(|| {
            let disk = Disk::default();
            let root = disk.name(self.folder.clone(), [0; 3]);
            (self.revision.clone(), Snapshot { objects: Arc::new(disk), root })
        })
    }
}

/// Names each file by its path, size and time of change, so that listing a folder reads no file.
#[derive(Default)]
struct Disk {
    paths: Mutex<HashMap<ObjectId, PathBuf>>,
    folders: Mutex<HashMap<ObjectId, Arc<Folder>>>,
}

impl Disk {
    fn name(&self, path: PathBuf, stamp: [i64; 3]) -> ObjectId {
        let mut key = KeyBuilder::default();
        key.add(path.as_os_str().as_encoded_bytes()).add_all(stamp.map(i64::to_le_bytes));
        let id = ObjectId::from_bytes_or_panic(&key.finish().as_bytes()[..20]);
        self.paths.lock().insert(id, path);
        id
    }

    fn read<T>(
        &self,
        id: ObjectId,
        read: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<T, SourceError> {
        let path = self.paths.lock().get(&id).cloned().unwrap_or_default();
        read(&path).map_err(|error| ToolError::file(&path.to_string_lossy(), error))
    }

    fn list(&self, folder: &Path) -> io::Result<Folder> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let file = entry.metadata()?;
            let kinds = [
                (file.is_symlink(), Kind::Symlink),
                (file.is_dir(), Kind::Folder),
                (file.is_file(), Kind::File),
            ];
            if let Some((_, kind)) = kinds.into_iter().find(|(is_so, _)| *is_so)
                && entry.file_name() != ".git"
            {
                let id =
                    self.name(entry.path(), [file.size() as i64, file.ctime(), file.ctime_nsec()]);
                entries.push((entry.file_name().to_string_lossy().into(), Node { kind, id }));
            }
        }
        Ok(Folder::new(entries))
    }
}

impl Objects for Disk {
    fn folder(&self, id: ObjectId) -> Result<Arc<Folder>, SourceError> {
        if let Some(folder) = self.folders.lock().get(&id) {
            return Ok(folder.clone());
        }
        let folder = Arc::new(self.read(id, |path| self.list(path))?);
        self.folders.lock().insert(id, folder.clone());
        Ok(folder)
    }

    fn bytes(&self, id: ObjectId, limit: u64) -> Result<Option<Vec<u8>>, SourceError> {
        self.read(id, |path| match path.symlink_metadata()? {
            file if file.len() > limit => Ok(None),
            file if file.is_symlink() => {
                Ok(Some(path.read_link()?.into_os_string().into_encoded_bytes()))
            }
            _ => fs::read(path).map(Some),
        })
    }
}
