//! The files that a tool gets, written down before any is read.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use gix_hash::ObjectId;

use super::relative;
use crate::directory::{MAX_ENTRIES, MAX_RELATIVE_PATH_BYTES};
use crate::key::KeyBuilder;
use crate::limits::Deadline;
use crate::snapshot::{Found, Kind, Objects, Snapshot, join};
use crate::{FileProblem, SourceError};

/// What a layout has below this path is written as one archive, which costs a fraction of what
/// many small files do.
pub(super) const ARCHIVE: &str = "chart.tgz";
/// A file is held in memory on its way to the disk.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// What a path holds.
#[derive(Clone)]
pub(super) enum Entry {
    Stored(Arc<dyn Objects>, ObjectId),
    Made(Arc<[u8]>),
    Folder,
    /// Leads to this path of the same layout.
    Link(String),
}

impl Entry {
    pub fn file(snapshot: &Snapshot, found: &Found) -> Self {
        Self::Stored(snapshot.objects.clone(), found.node.id)
    }

    pub fn text(text: &str) -> Self {
        Self::Made(text.as_bytes().into())
    }

    /// The content of a file, unless it is larger than `limit`.
    pub fn bytes(&self, limit: u64) -> Result<Option<Cow<'_, [u8]>>, SourceError> {
        Ok(match self {
            Self::Stored(objects, id) => objects.bytes(*id, limit)?.map(Cow::Owned),
            Self::Made(bytes) => (bytes.len() as u64 <= limit).then_some(Cow::Borrowed(&**bytes)),
            Self::Folder | Self::Link(_) => None,
        })
    }
}

/// Tells by its path below the copied folder, and by whether it is a folder, what is left out.
pub(super) type Skip<'a> = &'a dyn Fn(&str, bool) -> bool;

/// Tidy relative paths, and what each holds.
#[derive(Clone)]
pub(super) struct Layout {
    entries: BTreeMap<String, Entry>,
    visits: usize,
    pub deadline: Deadline,
}

impl Layout {
    pub fn new(deadline: Deadline) -> Self {
        Self { entries: BTreeMap::new(), visits: 0, deadline }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Entry)> {
        self.entries.iter().map(|(path, entry)| (&**path, entry))
    }

    /// Counts a step of planning, for which `path` is to blame.
    pub fn visit(&mut self, path: &str) -> Result<(), SourceError> {
        self.visits += 1;
        if self.visits > MAX_ENTRIES {
            return Err(FileProblem::TooManyEntries(MAX_ENTRIES).at(path));
        }
        self.deadline.check()
    }

    /// A file that a planner made is not replaced by the one that it was made from.
    pub fn insert(&mut self, path: &str, entry: Entry) {
        if matches!(entry, Entry::Made(_)) || !self.entries.contains_key(path) {
            self.entries.insert(path.trim_end_matches('/').to_owned(), entry);
        }
    }

    /// Puts `folder` at `to`, with what its links lead to in their place.
    pub fn copy(
        &mut self,
        snapshot: &Snapshot,
        folder: &Found,
        to: &str,
        skip: Skip,
    ) -> Result<(), SourceError> {
        self.insert(to, Entry::Folder);
        let mut ahead = vec![(String::new(), folder.path.clone(), folder.node.id)];
        while let Some((below, real, id)) = ahead.pop() {
            for (name, node) in snapshot.objects.folder(id)?.entries() {
                let (below, path) = (join(&below, name), join(&real, name));
                self.visit(&folder.path)?;
                if below.len() > MAX_RELATIVE_PATH_BYTES {
                    return Err(FileProblem::PathTooLong(MAX_RELATIVE_PATH_BYTES).at(&folder.path));
                }
                if skip(&below, matches!(node.kind, Kind::Folder | Kind::Submodule)) {
                    continue;
                }
                let found = match node.kind {
                    Kind::File | Kind::Folder => Found { path, node },
                    Kind::Symlink | Kind::Submodule => {
                        snapshot.find(&path)?.ok_or_else(|| FileProblem::DanglingLink.at(&path))?
                    }
                };
                if found.node.kind == Kind::File {
                    self.insert(&join(to, &below), Entry::file(snapshot, &found));
                } else if skip(&below, true) {
                    continue;
                } else if Path::new(&real).starts_with(&found.path) {
                    // A link to a folder above itself has no end.
                    return Err(FileProblem::LinkLoop.at(&join(&real, name)));
                } else {
                    ahead.push((below, found.path, found.node.id));
                }
            }
        }
        Ok(())
    }

    /// Puts the file or the empty folder that a tidy `path` leads to at its place below `root`,
    /// with the links on the way to it.
    pub fn mirror(
        &mut self,
        snapshot: &Snapshot,
        root: &str,
        path: &str,
    ) -> Result<Option<Found>, SourceError> {
        self.visit(path)?;
        let Some(found) = snapshot.find(path)? else { return Ok(None) };
        let mut real = String::new();
        for name in path.split('/').take_while(|_| found.path != path) {
            let step = join(&real, name);
            real = snapshot.find(&step)?.map_or_else(String::new, |found| found.path);
            if real != step {
                self.insert(&join(root, &step), Entry::Link(join(root, &real)));
            }
        }
        let is_file = found.node.kind == Kind::File;
        let entry = if is_file { Entry::file(snapshot, &found) } else { Entry::Folder };
        self.insert(&join(root, &found.path), entry);
        Ok(Some(found))
    }

    pub fn add_to_key(&self, key: &mut KeyBuilder) {
        key.add(self.entries.len().to_le_bytes());
        for (path, entry) in &self.entries {
            key.add(path);
            match entry {
                Entry::Stored(_, id) => key.add("stored").add(id.as_bytes()),
                Entry::Made(bytes) => key.add("made").add(bytes),
                Entry::Folder => key.add("folder"),
                Entry::Link(target) => key.add("link").add(target),
            };
        }
    }

    /// Writes it all into the empty folder `root`. Tells whether it fitted into `room` bytes.
    pub fn write(&self, root: &Path, mode: u32, mut room: u64) -> Result<bool, SourceError> {
        let archive =
            self.entries.contains_key(ARCHIVE).then(|| File::create_new(root.join(ARCHIVE)));
        let archive = archive.transpose().map_err(SourceError::cache)?;
        let mut archive = archive.map(|file| {
            tar::Builder::new(GzEncoder::new(BufWriter::new(file), Compression::none()))
        });
        for (path, entry) in &self.entries {
            let bytes = entry.bytes(room.min(MAX_FILE_BYTES))?;
            if bytes.is_none() && matches!(entry, Entry::Stored(..) | Entry::Made(_)) {
                return Ok(false);
            }
            room = room.saturating_sub(
                bytes.as_ref().map_or(1, |it| it.len() as u64).next_multiple_of(4096),
            );
            let written =
                match (archive.as_mut().filter(|_| Path::new(path).starts_with(ARCHIVE)), bytes) {
                    (Some(archive), Some(bytes)) => {
                        let mut header = tar::Header::new_gnu();
                        header.set_size(bytes.len() as u64);
                        archive.append_data(&mut header, path, &*bytes)
                    }
                    (Some(_), None) => Ok(()),
                    (None, bytes) => create(root, path, entry, &bytes.unwrap_or_default(), mode),
                };
            written.map_err(|error| match error.kind() {
                io::ErrorKind::InvalidFilename | io::ErrorKind::AlreadyExists => {
                    super::ToolError::file(path, "the name is too long or taken; rename it")
                }
                _ => SourceError::cache(error),
            })?;
        }
        let finished = archive.map_or(Ok(()), |archive| archive.into_inner()?.finish()?.flush());
        finished.map(|()| true).map_err(SourceError::cache)
    }
}

fn create(root: &Path, path: &str, entry: &Entry, bytes: &[u8], mode: u32) -> io::Result<()> {
    let (parent, place) = (path.rsplit_once('/').unwrap_or_default().0, root.join(path));
    let create = || match entry {
        Entry::Folder => fs::create_dir_all(&place),
        Entry::Link(target) => symlink(relative(parent, target), &place),
        Entry::Stored(..) | Entry::Made(_) => OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(&place)?
            .write_all(bytes),
    };
    match create() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(root.join(parent)).and_then(|()| create())
        }
        created => created,
    }
}
