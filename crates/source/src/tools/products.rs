//! The outputs of earlier runs. They lie on disk, so that memory holds only their names.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::sync::{Arc, Weak};

use hashlink::LruCache;
use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempDir, TempPath};
use tokio::sync::OwnedMutexGuard;

use crate::ContentKey;
use crate::scratch::Scratch;

const MAX_PRODUCTS: usize = 20_000;

#[derive(Default)]
pub(super) struct Products {
    kept: Mutex<Kept>,
    making: Mutex<HashMap<ContentKey, Weak<tokio::sync::Mutex<()>>>>,
}

struct Kept {
    files: LruCache<ContentKey, (Arc<TempPath>, u64)>,
    bytes: u64,
    folder: Option<Arc<TempDir>>,
}

impl Default for Kept {
    fn default() -> Self {
        Self { files: LruCache::new_unbounded(), bytes: 0, folder: None }
    }
}

impl Products {
    /// Lets the first who comes for `key` pass, and the others once it drops the guard. They then
    /// find its product, or else make their own side by side.
    pub async fn queue(&self, key: ContentKey) -> Option<OwnedMutexGuard<()>> {
        let first = {
            let mut making = self.making.lock();
            making.retain(|_, lock| lock.strong_count() > 0);
            let Some(first) = making.get(&key).and_then(Weak::upgrade) else {
                let lock = Arc::default();
                making.insert(key, Arc::downgrade(&lock));
                return tokio::sync::Mutex::try_lock_owned(lock).ok();
            };
            first
        };
        drop(first.lock().await);
        None
    }

    pub fn get(&self, key: &ContentKey) -> Option<Vec<u8>> {
        let file = self.kept.lock().files.get(key)?.0.clone();
        lz4_flex::decompress_size_prepended(&fs::read(&*file).ok()?).ok()
    }

    /// Keeps `product`, and drops those used longest ago until all fit into `room` bytes.
    pub fn put(
        &self,
        key: ContentKey,
        product: &[u8],
        scratch: &Scratch,
        room: u64,
    ) -> io::Result<()> {
        let folder = match &mut self.kept.lock().folder {
            Some(folder) if folder.path().is_dir() => folder.clone(),
            missing => missing.insert(Arc::new(scratch.folder()?)).clone(),
        };
        let packed = lz4_flex::compress_prepend_size(product);
        let mut file = NamedTempFile::new_in(&*folder)?;
        io::Write::write_all(&mut file, &packed)?;
        let bytes = (packed.len() as u64).next_multiple_of(4096);
        let kept = &mut *self.kept.lock();
        kept.bytes += bytes;
        let replaced = kept.files.insert(key, (Arc::new(file.into_temp_path()), bytes));
        kept.bytes -= replaced.map_or(0, |(_, bytes)| bytes);
        while (kept.bytes > room || kept.files.len() > MAX_PRODUCTS)
            && let Some((_, (_, bytes))) = kept.files.remove_lru()
        {
            kept.bytes -= bytes;
        }
        Ok(())
    }
}
