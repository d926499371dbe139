//! This process's share of the cache folder.
//!
//! A process never takes over what another left behind, so a kill at any moment leaves nothing
//! that could be trusted by mistake. Each holds a lock on its share and deletes the unlocked ones.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempDir};

const SHARE_PREFIX: &str = "bulkhead-process-";
const PRIVATE: u32 = 0o700;

/// Hands out private folders that vanish when dropped.
pub(crate) struct Scratch {
    root: PathBuf,
    share: Mutex<Option<(TempDir, File)>>,
}

impl Scratch {
    pub fn new(root: PathBuf) -> Self {
        Self { root, share: Mutex::new(None) }
    }

    pub fn folder(&self) -> io::Result<TempDir> {
        TempDir::new_in(self.share()?)
    }

    pub fn file(&self) -> io::Result<NamedTempFile> {
        NamedTempFile::new_in(self.share()?)
    }

    fn share(&self) -> io::Result<PathBuf> {
        let mut share = self.share.lock();
        let (folder, _) = match &mut *share {
            Some(share) if share.0.path().is_dir() => share,
            missing => missing.insert(self.claim_share()?),
        };
        Ok(folder.path().to_owned())
    }

    fn claim_share(&self) -> io::Result<(TempDir, File)> {
        DirBuilder::new().recursive(true).mode(PRIVATE).create(&self.root)?;
        // Keeps others from deleting the new share before it is locked.
        let root = File::open(&self.root)?;
        root.lock()?;
        for entry in fs::read_dir(&self.root)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(SHARE_PREFIX)
                && File::open(entry.path()).is_ok_and(|share| share.try_lock().is_ok())
                && let Err(error) = fs::remove_dir_all(entry.path())
            {
                tracing::warn!(path = ?entry.path(), %error, "cannot delete an abandoned cache");
            }
        }
        let share = tempfile::Builder::new()
            .prefix(SHARE_PREFIX)
            .permissions(Permissions::from_mode(PRIVATE))
            .tempdir_in(&self.root)?;
        let lock = File::open(&share)?;
        lock.lock()?;
        Ok((share, lock))
    }
}

/// Visits everything below `folder`. What vanishes meanwhile is passed over.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = walkdir::DirEntry> {
    walkdir::WalkDir::new(folder).into_iter().flatten()
}
