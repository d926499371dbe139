//! Plain manifests in a folder.

use bulkhead_api::DirectorySource;
use bulkhead_glob::Glob;
use gix_hash::ObjectId;

use crate::key::KeyBuilder;
use crate::limits::{Deadline, Limits};
use crate::manifest::parse_if_manifests;
use crate::snapshot::{Found, Kind, MAX_PATH_BYTES, Node, Snapshot, join};
use crate::tool::Output;
use crate::{Feature, FileProblem, SourceError};

/// Folders can name each other many times over, so a small repository can hold billions of paths.
pub(crate) const MAX_ENTRIES: usize = 100_000;
/// Bounds the recursion and the memory of a listing.
pub(crate) const MAX_RELATIVE_PATH_BYTES: usize = MAX_PATH_BYTES / 4;
const EXTENSIONS: [&str; 4] = [".yaml", ".yml", ".json", ".jsonnet"];

/// The files that a directory source reads, found without reading any.
pub(crate) struct Listing {
    snapshot: Snapshot,
    files: Vec<(String, ObjectId)>,
    /// The Jsonnet files, which a tool reads.
    pub programs: Vec<String>,
}

impl Listing {
    pub fn new(
        snapshot: &Snapshot,
        folder: &Found,
        options: &DirectorySource,
        deadline: Deadline,
    ) -> Result<Self, SourceError> {
        let mut walk = Walk {
            snapshot,
            base: &folder.path,
            options,
            include: pattern("directory.include", &options.include)?,
            exclude: pattern("directory.exclude", &options.exclude)?,
            deadline,
            entries: 0,
            files: Vec::new(),
        };
        walk.folder("", folder.node.id)?;
        let (programs, files): (Vec<_>, _) =
            walk.files.into_iter().partition(|(path, _)| path.ends_with(".jsonnet"));
        let programs = programs.into_iter().map(|(path, _)| path).collect();
        Ok(Self { snapshot: snapshot.clone(), files, programs })
    }

    pub fn add_to_key(&self, key: &mut KeyBuilder) {
        key.add(self.files.len().to_le_bytes());
        for (path, id) in &self.files {
            key.add(path).add(id.as_bytes());
        }
    }

    pub fn render(
        &self,
        limits: &Limits,
        deadline: Deadline,
        output: &mut Output,
    ) -> Result<(), SourceError> {
        let mut room = limits.directory_bytes;
        for (path, id) in &self.files {
            deadline.check()?;
            let too_large = || FileProblem::TooLarge(limits.directory_bytes).at(path);
            let bytes = self.snapshot.objects.bytes(*id, room)?.ok_or_else(too_large)?;
            room = room.saturating_sub(bytes.len() as u64);
            output.add(path, parse_if_manifests(path, &bytes)?)?;
        }
        Ok(())
    }
}

fn pattern(field: &'static str, text: &str) -> Result<Option<Glob>, SourceError> {
    let glob = (!text.is_empty()).then(|| Glob::new(text));
    glob.transpose().map_err(|error| SourceError::invalid(field, error))
}

struct Walk<'a> {
    snapshot: &'a Snapshot,
    base: &'a str,
    options: &'a DirectorySource,
    include: Option<Glob>,
    exclude: Option<Glob>,
    deadline: Deadline,
    entries: usize,
    files: Vec<(String, ObjectId)>,
}

impl Walk<'_> {
    fn folder(&mut self, relative: &str, id: ObjectId) -> Result<(), SourceError> {
        for (name, node) in self.snapshot.objects.folder(id)?.entries() {
            self.deadline.check()?;
            self.entries += 1;
            if self.entries > MAX_ENTRIES {
                return Err(FileProblem::TooManyEntries(MAX_ENTRIES).at(&join(self.base, relative)));
            }
            if relative.len() + name.len() >= MAX_RELATIVE_PATH_BYTES {
                let problem = FileProblem::PathTooLong(MAX_RELATIVE_PATH_BYTES);
                return Err(problem.at(&join(self.base, relative)));
            }
            let relative = join(relative, name);
            match node.kind {
                Kind::Folder | Kind::Submodule if !self.options.recurse => {}
                Kind::Folder => self.folder(&relative, node.id)?,
                Kind::Submodule => {
                    return Err(Feature::Submodules.needed_by(join(self.base, &relative)));
                }
                Kind::File | Kind::Symlink => self.file(&relative, node)?,
            }
        }
        Ok(())
    }

    fn file(&mut self, relative: &str, mut node: Node) -> Result<(), SourceError> {
        if self.exclude.as_ref().is_some_and(|glob| glob.matches(relative)) {
            return Ok(());
        }
        let is_wanted = self.include.as_ref().is_none_or(|glob| glob.matches(relative))
            && (self.options.disable_extension_filter
                || EXTENSIONS.iter().any(|extension| relative.ends_with(extension)));
        let path = join(self.base, relative);
        // A link that leads outside is refused whatever its name.
        if node.kind == Kind::Symlink {
            match self.snapshot.find(&path)? {
                Some(target) => node = target.node,
                None if is_wanted => return Err(FileProblem::DanglingLink.at(&path)),
                None => {}
            }
        }
        if is_wanted && node.kind == Kind::File {
            self.files.push((path, node.id));
        }
        Ok(())
    }
}
