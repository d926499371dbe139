//! Finds files by a pattern in which `*` stays within a name and `**` stands for any folders.

use bulkhead_glob::Glob;

use super::ToolError;
use super::layout::Layout;
use crate::SourceError;
use crate::snapshot::{Found, Kind, Snapshot, join};

pub(super) fn is_pattern(path: &str) -> bool {
    path.contains(['*', '?', '['])
}

/// The files that match, by name, and those of a folder before those of the folders in it.
pub(super) fn find(
    snapshot: &Snapshot,
    pattern: &str,
    layout: &mut Layout,
) -> Result<Vec<Found>, SourceError> {
    let mut steps: Vec<&str> = pattern.split('/').collect();
    if steps.last() == Some(&"**") {
        steps.push("*");
    }
    let glob = |step: &&str| Glob::new(&step.replace("[^", "[!"));
    let globs: Result<Vec<_>, _> = steps.iter().map(glob).collect();
    let globs = globs.map_err(|error| ToolError::file(pattern, error))?;
    let (mut files, mut ahead) = (Vec::new(), vec![(String::new(), 0)]);
    while let Some((path, step)) = ahead.pop() {
        layout.visit(pattern)?;
        let Some(found) = snapshot.find(&path)? else { continue };
        match (found.node.kind, steps.get(step)) {
            (Kind::File, None) => files.push(found),
            (Kind::Folder, Some(&"..")) => ahead.push((join(&path, ".."), step + 1)),
            (Kind::Folder, Some(&text)) => {
                let (start, is_deep) = (ahead.len(), text == "**");
                ahead.extend(is_deep.then(|| (path.clone(), step + 1)));
                for (name, node) in snapshot.objects.folder(found.node.id)?.entries() {
                    if is_deep && node.kind == Kind::Folder {
                        ahead.push((join(&path, name), step));
                    } else if !is_deep && globs[step].matches(name) {
                        ahead.push((join(&path, name), step + 1));
                    }
                }
                ahead[start..].reverse();
            }
            _ => {}
        }
    }
    Ok(files)
}
