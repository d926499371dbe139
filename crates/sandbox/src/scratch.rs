//! Temporary folders that cannot outlive their process.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::process::Undertaker;

/// A private folder that is removed when dropped, and also when it is kept in a static or the
/// process is killed.
pub struct Scratch {
    path: PathBuf,
    _undertaker: Undertaker,
}

impl Scratch {
    /// Makes an empty folder.
    pub fn new() -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("bulkhead-sandbox-").permissions(Permissions::from_mode(0o700));
        let path = builder.tempdir()?.keep();
        // A program that is being killed at the same moment may still add a file.
        let script = r#"rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;
        Ok(Self { _undertaker: Undertaker::hire(script, &[path.as_os_str()])?, path })
    }

    /// Where the folder is.
    pub fn path(&self) -> &Path {
        &self.path
    }
}
