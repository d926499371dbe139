//! Files of a commit that lie outside its repository: those of submodules and of Git LFS. Each is
//! fetched when it is first read.
//!
//! Knowing a pointer to such files is no right to read them. So their ids, and those of the folders
//! above them, also depend on who asks, and no other tenant's render can have the same key.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use bulkhead_policy::{Admitted, RepoUrl, Scheme};
use gix_hash::ObjectId;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::runtime::Handle;

use crate::fetch::{Fetcher, Wanted};
use crate::remote::Remote;
use crate::snapshot::{Folder, Kind, Node, Objects, Snapshot, content_id};
use crate::web::Pointer;
use crate::{FileProblem, RepoProblem, SourceError};

pub(super) const LIST: &str = ".gitmodules";
const MAX_LIST_BYTES: u64 = 64 << 10;
const MAX_PATH_BYTES: usize = 1024;

/// Fetches for one app from a blocking thread.
#[derive(Clone)]
pub(crate) struct Errand {
    pub fetcher: Fetcher,
    pub admitted: Admitted,
    pub remote: Remote,
    pub runtime: Handle,
}

impl Errand {
    fn own_id(&self, parts: &[&str]) -> ObjectId {
        let asker = [self.admitted.project().name(), &self.admitted.app().namespace];
        let parts = asker.iter().chain(parts);
        content_id(parts.fold(Sha256::new_with_prefix("own"), |it, part| {
            it.chain_update([0]).chain_update(part)
        }))
    }

    /// `snapshot`, with the content of large files in place of their pointers.
    pub fn with_large_files(self, snapshot: Snapshot) -> Snapshot {
        let mask = self.own_id(&[self.remote.url.canonical()]);
        let objects = LargeFiles { errand: self, pointers: snapshot.objects, mask };
        Snapshot { root: objects.flip(snapshot.root), objects: Arc::new(objects) }
    }

    /// `snapshot`, with a folder in place of each submodule that `.gitmodules` lists.
    pub fn with_submodules(self, snapshot: Snapshot) -> Result<Snapshot, SourceError> {
        let list = snapshot.objects.folder(snapshot.root)?.get(LIST);
        let Some(list) = list.filter(|node| node.kind == Kind::File) else { return Ok(snapshot) };
        let list = snapshot.objects.bytes(list.id, MAX_LIST_BYTES)?;
        let list = list.ok_or_else(|| FileProblem::ListTooLong(MAX_LIST_BYTES).at(LIST))?;
        let listed = listed(&String::from_utf8_lossy(&list));
        let listed = listed.iter().map(|it| (it.path.trim_matches('/'), it)).collect();
        let mut objects = Submodules {
            errand: self,
            parent: snapshot.objects,
            folders: HashMap::new(),
            modules: HashMap::new(),
            owners: Mutex::default(),
        };
        Ok(Snapshot { root: objects.graft(snapshot.root, listed)?, objects: Arc::new(objects) })
    }
}

struct LargeFiles {
    errand: Errand,
    pointers: Arc<dyn Objects>,
    mask: ObjectId,
}

impl LargeFiles {
    /// Turns Git's id into the asker's own, and back.
    fn flip(&self, mut id: ObjectId) -> ObjectId {
        id.as_mut_slice()
            .iter_mut()
            .zip(self.mask.as_slice())
            .for_each(|(byte, mask)| *byte ^= mask);
        id
    }
}

impl Objects for LargeFiles {
    fn folder(&self, id: ObjectId) -> Result<Arc<Folder>, SourceError> {
        let folder = self.pointers.folder(self.flip(id))?;
        let entries = folder.entries().map(|(name, node)| match node.kind {
            Kind::Submodule => (name.into(), node),
            _ => (name.into(), Node { id: self.flip(node.id), ..node }),
        });
        Ok(Arc::new(Folder::new(entries.collect())))
    }

    fn bytes(&self, id: ObjectId, limit: u64) -> Result<Option<Vec<u8>>, SourceError> {
        let bytes = self.pointers.bytes(self.flip(id), limit)?;
        let Errand { fetcher, admitted, remote, runtime } = &self.errand;
        match bytes.as_deref().and_then(Pointer::parse) {
            None => Ok(bytes),
            Some(pointer) if pointer.size > limit => Ok(None),
            Some(pointer) => {
                let web = fetcher.web_asker(admitted.project().name(), remote);
                runtime.block_on(web.large_file(pointer)).map(Some)
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Listed {
    path: String,
    url: String,
}

struct Module {
    url: Result<RepoUrl, SourceError>,
    commit: String,
    files: OnceLock<Result<Snapshot, SourceError>>,
}

struct Submodules {
    errand: Errand,
    parent: Arc<dyn Objects>,
    /// The folders above submodules.
    folders: HashMap<ObjectId, Arc<Folder>>,
    modules: HashMap<ObjectId, Module>,
    /// The submodule that each id was seen in.
    owners: Mutex<HashMap<ObjectId, ObjectId>>,
}

impl Submodules {
    /// The id of the folder with these submodules in it. Each comes with its path from here.
    fn graft(
        &mut self,
        id: ObjectId,
        listed: Vec<(&str, &Listed)>,
    ) -> Result<ObjectId, SourceError> {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for (path, module) in listed {
            let (name, rest) = path.split_once('/').unwrap_or((path, ""));
            by_name.entry(name).or_default().push((rest, module));
        }
        let mut entries = Vec::new();
        for (name, node) in self.parent.folder(id)?.entries() {
            let id = match (node.kind, by_name.remove(name)) {
                (Kind::Folder, Some(below)) => self.graft(node.id, below)?,
                (Kind::Submodule, Some(here)) => self.add(here[0].1, node.id),
                _ => {
                    entries.push((name.into(), node));
                    continue;
                }
            };
            entries.push((name.into(), Node { kind: Kind::Folder, id }));
        }
        let folder = Folder::new(entries);
        let id = folder.content_id();
        self.folders.insert(id, Arc::new(folder));
        Ok(id)
    }

    fn add(&mut self, listed: &Listed, commit: ObjectId) -> ObjectId {
        let Errand { admitted, remote, .. } = &self.errand;
        let url = absolute(remote.url.fetch_url(), &listed.url);
        let permitted = url.as_ref().filter(|url| admitted.permits_repo(url));
        let commit = commit.to_string();
        let id = self.errand.own_id(&[permitted.map_or(&listed.path, RepoUrl::canonical), &commit]);
        let url = url.ok_or_else(|| remote.error(RepoProblem::SubmoduleUrl(listed.path.clone())));
        self.modules.insert(id, Module { url, commit, files: OnceLock::new() });
        id
    }

    /// Reads from the submodule with this id, and fetches it first.
    fn read<T>(
        &self,
        module: ObjectId,
        read: impl FnOnce(&Snapshot) -> Result<T, SourceError>,
    ) -> Result<T, SourceError> {
        let Errand { fetcher, admitted, runtime, .. } = &self.errand;
        let Module { url, commit, files } = &self.modules[&module];
        let wanted = Wanted::new(url.as_ref().map_err(Clone::clone)?, None, commit);
        let files =
            files.get_or_init(|| runtime.block_on(fetcher.open_submodule(admitted, wanted)));
        let result = files.as_ref().map_err(Clone::clone).and_then(read);
        if let Err(SourceError::Damaged(_)) = result {
            fetcher.replace_damaged(admitted, wanted);
        }
        result
    }

    fn owner(&self, id: ObjectId) -> Option<ObjectId> {
        self.owners.lock().get(&id).copied()
    }
}

impl Objects for Submodules {
    fn folder(&self, id: ObjectId) -> Result<Arc<Folder>, SourceError> {
        if let Some(folder) = self.folders.get(&id) {
            return Ok(folder.clone());
        }
        let is_root = self.modules.contains_key(&id);
        let Some(module) = is_root.then_some(id).or_else(|| self.owner(id)) else {
            return self.parent.folder(id);
        };
        let folder =
            self.read(module, |it| it.objects.folder(if is_root { it.root } else { id }))?;
        self.owners.lock().extend(folder.entries().map(|(_, node)| (node.id, module)));
        Ok(folder)
    }

    fn bytes(&self, id: ObjectId, limit: u64) -> Result<Option<Vec<u8>>, SourceError> {
        match self.owner(id) {
            Some(module) => self.read(module, |files| files.objects.bytes(id, limit)),
            None => self.parent.bytes(id, limit),
        }
    }
}

/// The sections of `.gitmodules`.
fn listed(text: &str) -> Vec<Listed> {
    let mut all: Vec<Listed> = Vec::new();
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if line.starts_with('[') {
            all.push(Listed::default());
        } else if let Some((section, (key, value))) = all.last_mut().zip(line.split_once('=')) {
            let value = match value.trim().strip_prefix('"') {
                Some(quoted) => quoted.split('"').next(),
                None => value.split(['#', ';']).next().map(str::trim),
            };
            match &*key.trim().to_lowercase() {
                "path" => section.path = value.unwrap_or_default().into(),
                "url" => section.url = value.unwrap_or_default().into(),
                _ => {}
            }
        }
    }
    all.retain(|section| section.path.len() <= MAX_PATH_BYTES);
    all
}

/// A URL that starts with `./` or `../` is relative to the parent's, and stays on its host.
fn absolute(parent: &str, url: &str) -> Option<RepoUrl> {
    let joined;
    let mut url = url;
    if url.starts_with('.') {
        let host_end = match parent.find("://") {
            Some(scheme) => scheme + 3 + parent[scheme + 3..].find('/')?,
            None => parent.find(':')?,
        };
        let (host, path) = parent.split_at(host_end + 1);
        let mut names: Vec<_> = path.trim_end_matches('/').split('/').collect();
        while let Some((dots @ ("." | ".."), rest)) = url.split_once('/') {
            if dots == ".." {
                names.pop()?;
            }
            url = rest;
        }
        names.push(url);
        joined = format!("{host}{}", names.join("/"));
        url = &joined;
    }
    RepoUrl::parse(url).ok().filter(|url| url.scheme() != Scheme::Oci)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relative_urls_stay_on_the_host() {
        let resolved = |parent, url| absolute(parent, url).map(|url| url.to_string());
        let shop = "https://example.com/team/shop.git";
        assert_eq!(resolved(shop, "../base.git").unwrap(), "https://example.com/team/base.git");
        assert_eq!(resolved("git@example.com:a/b", "../../c/d").unwrap(), "git@example.com:c/d");
        for url in ["../../../other.example.com/a", "/srv/git/a", "file:///srv/a", "ext::sh", ""] {
            assert_eq!(resolved(shop, url), None, "{url}");
        }
    }

    #[test]
    fn the_list_is_read_as_editors_save_it() {
        let text =
            "\u{feff}[submodule \"a\"]\r\n\tURL=../a ; ours\r\n\tpath = \"a #1\"\r\n# url = b\r\n";
        assert_eq!(listed(text), [Listed { path: "a #1".into(), url: "../a".into() }]);
    }
}
