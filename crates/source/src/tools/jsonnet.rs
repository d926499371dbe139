//! Plans the evaluation of a directory's Jsonnet files.
//!
//! Jsonnet cannot compute the path of an import, so all that it may read is found by looking.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use bulkhead_api::{JsonnetOptions, JsonnetVariable};
use bulkhead_jsonnet::{Job, Variable};
use gix_hash::ObjectId;
use hashlink::LruCache;
use parking_lot::Mutex;
use regex::Regex;

use super::action::{Command, REPOSITORY};
use super::layout::Entry;
use super::variables::Variables;
use super::{Action, Site, find_file, read_text, tidy};
use crate::manifest::SKIP_MARKER;
use crate::snapshot::{Found, Snapshot, join};
use crate::{FileProblem, SourceError};

const JOB_FILE: &str = "job.json";
const MAX_REMEMBERED_BYTES: usize = 2 << 20;

/// The path in an import, and whether the file is read as code.
type Imports = Arc<[(Box<str>, bool)]>;

pub(crate) fn plan(
    site: &Site,
    options: &JsonnetOptions,
    files: &[String],
) -> Result<Action, SourceError> {
    let (config, snapshot) = (&site.context.config, site.snapshot());
    config.require_enabled("jsonnet.enable")?;
    let mut action = Action::new("Jsonnet", site);
    let variables = Variables::of(site);
    let expand = |given: &[JsonnetVariable]| -> Vec<_> {
        let expand = |it: &JsonnetVariable| Variable {
            name: it.name.clone(),
            value: variables.expand(&it.value),
            is_code: it.code,
        };
        given.iter().map(expand).collect()
    };
    let mut job = Job {
        external: expand(&options.ext_vars),
        arguments: expand(&options.tlas),
        ..Job::default()
    };
    // The last library wins, and the source's own folder comes after all of them.
    let mut libraries: Vec<_> = options.libs.iter().rev().map(|path| tidy(path)).collect();
    libraries.push(site.folder.path.clone());
    if let Some(outside) = libraries.iter().find(|path| path.split('/').next() == Some("..")) {
        return Err(FileProblem::LeavesRepository.at(outside));
    }

    let given = job.external.iter().chain(&job.arguments);
    action.wording.secret_values.extend(given.clone().map(|it| it.value.clone()));
    let inline = given.filter(|it| it.is_code).flat_map(|it| scan(&it.value).to_vec());
    let mut ahead: Vec<(String, Imports)> = vec![(String::new(), inline.collect())];
    for path in files {
        let Some(file) = find_file(snapshot, path)? else { continue };
        let text = read_text(snapshot, &file)?;
        if !text.contains(SKIP_MARKER) {
            action.layout.insert(&join(REPOSITORY, path), Entry::file(snapshot, &file));
            job.files.push(path.clone());
            ahead.push((path.clone(), scan(&text)));
        }
    }
    let mut seen = HashSet::new();
    while let Some((importer, imports)) = ahead.pop() {
        let folder = importer.rsplit_once('/').unwrap_or_default().0;
        for (text, is_code) in imports.iter() {
            action.layout.visit(&importer)?;
            let folders = [folder].into_iter().chain(libraries.iter().map(String::as_str));
            let Some(file) = resolve(snapshot, folders, text)? else { continue };
            action.layout.insert(&join(REPOSITORY, &file.path), Entry::file(snapshot, &file));
            job.imports
                .entry(importer.clone())
                .or_default()
                .insert(text.to_string(), file.path.clone());
            if *is_code && seen.insert(file.path.clone()) {
                ahead.push((file.path.clone(), imports_of(snapshot, &file)?));
            }
        }
    }
    action.layout.insert(JOB_FILE, Entry::text(&serde_json::json!(job).to_string()));
    action.layout.insert(REPOSITORY, Entry::Folder);
    action.directory = REPOSITORY.into();
    let this = std::env::current_exe().unwrap_or_default();
    let program = config.program("bulkhead.jsonnet.path", &this.to_string_lossy())?;
    let arguments = vec![bulkhead_jsonnet::COMMAND.into(), format!("../{JOB_FILE}")];
    action.commands.push(Command { program, arguments });
    Ok(action)
}

/// An import that leads nowhere, or outside, is an error only if it is evaluated.
fn resolve<'a>(
    snapshot: &Snapshot,
    folders: impl Iterator<Item = &'a str>,
    path: &str,
) -> Result<Option<Found>, SourceError> {
    for folder in folders.take_while(|_| !path.starts_with('/')) {
        match find_file(snapshot, &tidy(&join(folder, path))) {
            Ok(None) | Err(SourceError::File { .. }) => {}
            found => return found,
        }
    }
    Ok(None)
}

/// Many apps share a large library, and each is planned again at every commit.
fn imports_of(snapshot: &Snapshot, file: &Found) -> Result<Imports, SourceError> {
    static KNOWN: LazyLock<Mutex<(LruCache<ObjectId, Imports>, usize)>> =
        LazyLock::new(|| Mutex::new((LruCache::new_unbounded(), 0)));
    if let Some(imports) = KNOWN.lock().0.get(&file.node.id) {
        return Ok(imports.clone());
    }
    let imports = scan(&read_text(snapshot, file)?);
    let weigh = |imports: &Imports| 96 + imports.iter().map(|it| it.0.len() + 40).sum::<usize>();
    let (known, bytes) = &mut *KNOWN.lock();
    *bytes += weigh(&imports);
    *bytes -= known.insert(file.node.id, imports.clone()).as_ref().map_or(0, weigh);
    while *bytes > MAX_REMEMBERED_BYTES
        && let Some((_, oldest)) = known.remove_lru()
    {
        *bytes -= weigh(&oldest);
    }
    Ok(imports)
}

/// It also finds what only looks like an import, in a comment or a string, which does no harm.
fn scan(code: &str) -> Imports {
    static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
        let gap = r"(?:\s|/\*(?s:.*?)\*/|(?://|#).*\n)*";
        let pattern = format!(r#"^import(str|bin|){gap}@?(?:"([^"\n]*)"|'([^'\n]*)')"#);
        Regex::new(&pattern).expect("a valid pattern")
    });
    let near = |start: usize| &code[start..code.floor_char_boundary(start + 2048)];
    let found = code.match_indices("import").filter_map(|(start, _)| IMPORT.captures(near(start)));
    found.map(|it| it.extract().1).map(|[form, path]| (path.into(), form.is_empty())).collect()
}
