//! Reads the folder of scripts that users may bring. This is the crate's only I/O.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use bulkhead_api::Settings;

/// The setting that names a folder of scripts, laid out like Argo CD's `resource_customizations`.
pub const SCRIPTS_DIR: &str = "bulkhead.health.scriptsDir";

pub(crate) const SCRIPT_FILE: &str = "health.lua";
const MAX_SCRIPT_BYTES: u64 = 1 << 20;

/// A part of the folder that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{SCRIPTS_DIR}: cannot read {}: {cause}", path.display())]
pub struct FolderError {
    path: PathBuf,
    cause: io::Error,
}

/// The scripts in the folder that [`SCRIPTS_DIR`] names, by their paths in it:
/// `GROUP/KIND/health.lua`, or `KIND/health.lua` for the core group. Without the setting, none.
pub fn read_scripts(settings: &Settings) -> Result<BTreeMap<String, String>, FolderError> {
    let mut scripts = BTreeMap::new();
    let Some(root) = settings.get(SCRIPTS_DIR).map(Path::new) else { return Ok(scripts) };
    for group in subfolders(root)? {
        let kinds =
            subfolders(&root.join(&group))?.into_iter().map(|kind| format!("{group}/{kind}"));
        for name in kinds.chain([group.clone()]).map(|folder| format!("{folder}/{SCRIPT_FILE}")) {
            let path = root.join(&name);
            let script = read_script(&path).map_err(|cause| FolderError { path, cause })?;
            scripts.extend(script.map(|script| (name, script)));
        }
    }
    if scripts.is_empty() {
        let cause = io::Error::other(format!("it holds no GROUP/KIND/{SCRIPT_FILE}"));
        return Err(FolderError { path: root.into(), cause });
    }
    Ok(scripts)
}

/// A mounted ConfigMap is links into hidden folders, so links count and hidden names do not.
fn subfolders(path: &Path) -> Result<Vec<String>, FolderError> {
    let entries = path.read_dir().and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = entries.map_err(|cause| FolderError { path: path.into(), cause })?;
    let folders = entries.iter().filter(|entry| entry.path().is_dir());
    let names = folders.filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| !name.starts_with('.')).collect())
}

fn read_script(path: &Path) -> io::Result<Option<String>> {
    match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
        Ok(file) if !file.is_file() || file.len() > MAX_SCRIPT_BYTES => {
            Err(io::Error::other("a script is a file of at most 1 MiB"))
        }
        // A byte order mark selects UTF-16.
        Ok(_) => Ok(Some(encoding_rs::UTF_8.decode(&std::fs::read(path)?).0.into_owned())),
    }
}
