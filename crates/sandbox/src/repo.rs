//! A repository of the Git server, edited through its working tree.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};

use crate::git_server::Traffic;
use crate::{Fault, GitServer, output_of};

/// A `git` command that none of the user's settings reach.
pub(crate) fn git_in(folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.current_dir(folder).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    git.env("GIT_CONFIG_NOSYSTEM", "1");
    git.args(["-c", "user.name=Sandbox", "-c", "user.email=sandbox@example.com"]);
    git.args(["-c", "gc.auto=0", "-c", "maintenance.auto=false"]);
    git.args(["-c", "uploadpack.allowFilter=true", "-c", "uploadpack.allowAnySHA1InWant=true"]);
    git
}

/// A served repository. Changes to its files are served once they are committed.
#[derive(Clone)]
pub struct Repo {
    url: String,
    folder: PathBuf,
    traffic: Arc<Traffic>,
    _server: GitServer,
}

impl Repo {
    pub(crate) fn init(
        server: GitServer,
        url: String,
        folder: PathBuf,
        traffic: Arc<Traffic>,
    ) -> Result<Self> {
        fs::create_dir_all(&folder)?;
        let repo = Self { url, folder, traffic, _server: server };
        repo.git(&["init", "--initial-branch=main"])?;
        Ok(repo)
    }

    /// The URL to clone.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The working tree.
    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<&Self> {
        fs::write(self.make_room(path)?, content)
            .with_context(|| format!("cannot write {path}"))?;
        Ok(self)
    }

    /// Makes `path` a symbolic link to `target`, which need not exist.
    pub fn symlink(&self, path: &str, target: &str) -> Result<&Self> {
        std::os::unix::fs::symlink(target, self.make_room(path)?)?;
        Ok(self)
    }

    /// Removes a file, a link or a folder.
    pub fn remove(&self, path: &str) -> Result<&Self> {
        let full = self.folder.join(path);
        let found = full.symlink_metadata().with_context(|| format!("cannot remove {path}"))?;
        if found.is_dir() { fs::remove_dir_all(full) } else { fs::remove_file(full) }?;
        Ok(self)
    }

    /// Commits every change, or none, to the current branch, and returns the commit's id.
    pub fn commit(&self, message: &str) -> Result<String> {
        self.git(&["add", "--all", "--force"])?;
        self.git(&["commit", "--quiet", "--allow-empty", "--message", message])?;
        self.git(&["rev-parse", "HEAD"])
    }

    /// Creates a branch at the current commit, or moves it there. The current branch stays.
    pub fn branch(&self, name: &str) -> Result<&Self> {
        self.git(&["branch", "--force", name]).map(|_| self)
    }

    /// Changes the current branch, which is also the `HEAD` that clients see.
    pub fn checkout(&self, branch: &str) -> Result<&Self> {
        self.git(&["switch", branch]).map(|_| self)
    }

    /// Creates an annotated tag at the current commit, or moves it there.
    pub fn tag(&self, name: &str) -> Result<&Self> {
        self.git(&["tag", "--force", "--message", name, name]).map(|_| self)
    }

    /// Runs any other `git` command in the working tree, and returns its output.
    pub fn git(&self, arguments: &[&str]) -> Result<String> {
        output_of(git_in(&self.folder).args(arguments))
    }

    /// Makes this repository misbehave, or with `None` work again.
    pub fn set_fault(&self, fault: Option<Fault>) {
        self.traffic.fault.send_replace(fault);
    }

    /// How many HTTP requests have arrived for this repository. One fetch makes several.
    pub fn requests(&self) -> usize {
        self.traffic.requests.load(Ordering::Relaxed)
    }

    /// Clears the way for a new file, so that nothing is written through an old link.
    fn make_room(&self, path: &str) -> Result<PathBuf> {
        let full = self.folder.join(path);
        if full.symlink_metadata().is_ok() {
            self.remove(path)?;
        }
        fs::create_dir_all(full.parent().unwrap_or(&self.folder))?;
        Ok(full)
    }
}
