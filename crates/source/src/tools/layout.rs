//! The files that a tool gets, written down before any is read.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::Path;
use std::sync::Arc;

use gix_hash::ObjectId;

use super::relative;
use crate::directory::{MAX_ENTRIES, MAX_RELATIVE_PATH_BYTES};
use crate::key::KeyBuilder;
use crate::limits::Deadline;
use crate::snapshot::{Found, Kind, Objects, Snapshot, join};
use crate::{FileProblem, SourceError};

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
    deadline: Deadline,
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
        let mut made = "";
        for (path, entry) in &self.entries {
            let (parent, place) = (path.rsplit_once('/').unwrap_or_default().0, root.join(path));
            if parent != made {
                fs::create_dir_all(root.join(parent)).map_err(SourceError::cache)?;
                made = parent;
            }
            let written = match entry {
                Entry::Folder => fs::create_dir_all(&place),
                Entry::Link(target) => symlink(relative(parent, target), &place),
                Entry::Stored(..) | Entry::Made(_) => {
                    let Some(bytes) = entry.bytes(room.min(MAX_FILE_BYTES))? else {
                        return Ok(false);
                    };
                    room = room.saturating_sub((bytes.len() as u64).next_multiple_of(4096));
                    let file =
                        OpenOptions::new().write(true).create_new(true).mode(mode).open(place);
                    file.and_then(|mut file| file.write_all(&bytes))
                }
            };
            written.map_err(|error| match error.kind() {
                io::ErrorKind::InvalidFilename | io::ErrorKind::AlreadyExists => {
                    super::ToolError::file(path, "the name is too long or taken; rename it")
                }
                _ => SourceError::cache(error),
            })?;
        }
        Ok(true)
    }
}
