//! Unpacks a tar archive into one file. No name in it ever becomes a path on the disk.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use gix_hash::ObjectId;
use sha2::{Digest, Sha256};
use tar::EntryType;
use tempfile::TempPath;

use super::client::{Client, Response};
use super::memo::Kept;
use crate::snapshot::{Folder, Kind, Node, Objects, Snapshot, content_id};
use crate::{FetchError, RepoProblem, SourceError};

const MAX_ENTRIES: usize = 100_000;
const MAX_PATH_BYTES: usize = 1024;
/// What may stand between the content of two files. The tar reader keeps it in memory.
const MAX_HEADER_BYTES: u64 = 64 << 10;
const UNREADABLE: RepoProblem = RepoProblem::Archive("is not a readable tar file");

/// The files of an archive.
pub(super) struct Archive {
    root: ObjectId,
    folders: HashMap<ObjectId, Arc<Folder>>,
    /// The offset and length of each file in `contents`.
    files: HashMap<ObjectId, (u64, u64)>,
    contents: TempPath,
    bytes: u64,
}

impl Archive {
    /// Unpacks the body of `response`. A chart's files lie in a folder, which becomes the root.
    pub fn download(
        client: &Client,
        response: Response,
        sha256: Option<&str>,
        is_chart: bool,
    ) -> Result<Arc<Self>, FetchError> {
        let (file, contents) = client.shared.scratch.file().map_err(cannot_write)?.into_parts();
        let mut archive = Self {
            root: ObjectId::null(gix_hash::Kind::Sha1),
            folders: HashMap::new(),
            files: HashMap::new(),
            contents,
            bytes: 0,
        };
        let tree = verified(client, response, sha256, |body| {
            let mut body = BufReader::new(body);
            let tar: Box<dyn Read> = match body.fill_buf() {
                Ok([0x1f, ..]) => Box::new(flate2::bufread::MultiGzDecoder::new(body)),
                _ => Box::new(body),
            };
            archive.unpack(client, tar, BufWriter::new(file), usize::from(is_chart))
        })?;
        archive.root = archive.seal(tree);
        Ok(Arc::new(archive))
    }

    pub fn snapshot(self: Arc<Self>) -> Snapshot {
        Snapshot { root: self.root, objects: self }
    }

    fn unpack(
        &mut self,
        client: &Client,
        tar: impl Read,
        mut contents: impl Write,
        skipped_folders: usize,
    ) -> Result<Tree, FetchError> {
        let allowance = Cell::new(MAX_HEADER_BYTES);
        let mut tar = tar::Archive::new(Rationed { reader: tar, allowance: &allowance });
        let (mut tree, mut count) = (Tree::default(), 0);
        for entry in tar.entries().map_err(|_| UNREADABLE)? {
            client.check_time()?;
            let mut entry = entry.map_err(|_| UNREADABLE)?;
            let link = entry.link_name_bytes().unwrap_or_default().into_owned();
            let limit = client.limits.repository_bytes;
            if self.bytes.saturating_add(entry.size()) > limit {
                return Err(FetchError::TooLarge(limit));
            }
            let path = names(&entry.path_bytes(), skipped_folders)?;
            let node = match entry.header().entry_type() {
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    allowance.set(entry.size());
                    Some(self.store(Kind::File, &mut entry, &mut contents)?)
                }
                EntryType::Symlink => Some(self.store(Kind::Symlink, &link[..], &mut contents)?),
                EntryType::Link => {
                    Some(tree.get(&names(&link, skipped_folders)?).ok_or(UNREADABLE)?)
                }
                _ => None,
            };
            allowance.set(MAX_HEADER_BYTES);
            count += 1;
            // The `tar` of macOS writes a file's extended attributes into `._NAME`.
            if let Some((node, (name, folders))) = node.zip(path.split_last())
                && !name.starts_with("._")
            {
                tree.folder(folders, &mut count).files.insert(name.clone(), node);
            }
            if count > MAX_ENTRIES {
                return Err(RepoProblem::Archive("has more than 100,000 files and folders").into());
            }
        }
        contents.flush().map_err(cannot_write)?;
        Ok(tree)
    }

    fn store(&mut self, kind: Kind, from: impl Read, to: impl Write) -> Result<Node, FetchError> {
        let mut from = Hashed { reader: from, hasher: Sha256::new_with_prefix("file\0") };
        let length = copy(&mut from, to)?;
        let id = content_id(from.hasher);
        self.files.insert(id, (self.bytes, length));
        self.bytes += length;
        Ok(Node { kind, id })
    }

    fn seal(&mut self, Tree { mut files, folders }: Tree) -> ObjectId {
        for (name, folder) in folders {
            files.insert(name, Node { kind: Kind::Folder, id: self.seal(folder) });
        }
        let folder = Folder::new(files.into_iter().collect());
        let id = folder.content_id();
        self.folders.insert(id, Arc::new(folder));
        id
    }
}

/// Hands the body of `response` to `read`, and fails afterwards if it has another digest.
pub(super) fn verified<T>(
    client: &Client,
    response: Response,
    sha256: Option<&str>,
    read: impl FnOnce(&mut dyn Read) -> Result<T, FetchError>,
) -> Result<T, FetchError> {
    client.read(response, client.limits.repository_bytes, |body| {
        let mut body = Hashed { reader: body, hasher: Sha256::new() };
        let value = read(&mut body)?;
        copy(&mut body, io::sink())?;
        let found = format!("{:x}", body.hasher.finalize());
        let stated = sha256.map(|digest| digest.trim_start_matches("sha256:"));
        if stated.is_some_and(|stated| !stated.eq_ignore_ascii_case(&found)) {
            return Err(RepoProblem::Digest.into());
        }
        Ok(value)
    })
}

/// Unlike `io::copy`, tells a bad archive from a full disk.
pub(super) fn copy(mut from: impl Read, mut to: impl Write) -> Result<u64, FetchError> {
    let (mut buffer, mut total) = ([0; 16 << 10], 0);
    while let count @ 1.. = from.read(&mut buffer).map_err(|_| UNREADABLE)? {
        to.write_all(&buffer[..count]).map_err(cannot_write)?;
        total += count as u64;
    }
    Ok(total)
}

pub(super) fn cannot_write(error: io::Error) -> FetchError {
    FetchError::Other(SourceError::cache(error).to_string())
}

/// The names in a path, without the first `skipped`.
fn names(path: &[u8], skipped: usize) -> Result<Vec<Box<str>>, RepoProblem> {
    let path = String::from_utf8_lossy(path);
    if path.starts_with('/') || path.split('/').any(|name| name == "..") {
        return Err(RepoProblem::Archive("has a path that leads out of it"));
    }
    if path.len() > MAX_PATH_BYTES || path.contains('\0') {
        return Err(RepoProblem::Archive("has a path that is no name, or over 1,024 bytes long"));
    }
    Ok(path.split('/').filter(|it| !matches!(*it, "" | ".")).skip(skipped).map(Box::from).collect())
}

#[derive(Default)]
struct Tree {
    files: BTreeMap<Box<str>, Node>,
    folders: BTreeMap<Box<str>, Tree>,
}

impl Tree {
    /// Makes the folders that are missing, and counts them.
    fn folder(&mut self, path: &[Box<str>], count: &mut usize) -> &mut Self {
        path.iter().fold(self, |tree, name| {
            *count += usize::from(!tree.folders.contains_key(name));
            tree.folders.entry(name.clone()).or_default()
        })
    }

    fn get(&self, path: &[Box<str>]) -> Option<Node> {
        let (name, folders) = path.split_last()?;
        folders.iter().try_fold(self, |tree, name| tree.folders.get(name))?.files.get(name).copied()
    }
}

struct Hashed<R> {
    reader: R,
    hasher: Sha256,
}

impl<R: Read> Read for Hashed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer).inspect(|&count| self.hasher.update(&buffer[..count]))
    }
}

/// Fails once it is asked for more than its allowance, and where the input ends early.
struct Rationed<'a, R> {
    reader: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&mut self.reader).take(self.allowance.get()).read(buffer)?;
        self.allowance.set(self.allowance.get() - count as u64);
        // A whole archive ends with an empty block, after which nothing is read.
        if count == 0 && !buffer.is_empty() {
            Err(io::ErrorKind::UnexpectedEof.into())
        } else {
            Ok(count)
        }
    }
}

impl Kept for Archive {
    fn memory(&self) -> usize {
        self.folders.values().map(|it| it.weight() + 96).sum::<usize>() + self.files.len() * 48
    }

    fn file(&self) -> Option<(&Path, u64)> {
        Some((&self.contents, self.bytes))
    }
}

impl Objects for Archive {
    fn folder(&self, id: ObjectId) -> Result<Arc<Folder>, SourceError> {
        self.folders.get(&id).cloned().ok_or_else(|| SourceError::damaged("a folder is missing"))
    }

    fn bytes(&self, id: ObjectId, limit: u64) -> Result<Option<Vec<u8>>, SourceError> {
        let found = self.files.get(&id).ok_or_else(|| SourceError::damaged("a file is missing"));
        let &(offset, length) = found?;
        if length > limit {
            return Ok(None);
        }
        let mut bytes = vec![0; length as usize];
        let read = File::open(&self.contents).and_then(|it| it.read_exact_at(&mut bytes, offset));
        read.map_err(|error| SourceError::damaged(error.kind()))?;
        Ok(Some(bytes))
    }
}
