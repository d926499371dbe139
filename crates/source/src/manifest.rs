//! Turns the bytes of a file into manifests.
//!
//! A file that is skipped has its objects pruned, so whatever resembles a manifest must be a
//! valid one.

use std::borrow::Cow;

use bulkhead_yaml::{Cause, Document};
use serde_json::{Map, Value};

use crate::{Feature, SourceError};

/// A file that holds this text is left out.
pub(crate) const SKIP_MARKER: &str = "+argocd:skip-file-rendering";
const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/";
/// A document with two of these keys was meant as a manifest.
const TELLTALE_KEYS: [&str; 5] = ["apiversion", "kind", "metadata", "spec", "items"];

/// One Kubernetes object. It has no `Debug` form of its content, since it may be a Secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Manifest {
    /// The object as compact JSON.
    pub json: Vec<u8>,
    /// Where its document starts, as `path:line`.
    pub origin: String,
    /// Which of the app's sources it came from.
    pub source_index: usize,
}

impl std::fmt::Debug for Manifest {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "Manifest({} of source {})", self.origin, self.source_index)
    }
}

/// Reads YAML or JSON in which every document must be a manifest or a list of them.
pub fn parse_manifests(name: &str, bytes: &[u8]) -> Result<Vec<Manifest>, SourceError> {
    let file = File::decode(name, bytes);
    file.manifests(file.documents().map_err(|error| file.error(error.line, error.cause))?)
}

/// Reads what a tool printed, a document at a time. A document is named by the `# Source:` comment
/// before it, which Helm and Jsonnet write, or else by `name` and its line in the whole output.
pub(crate) fn parse_output(
    name: &str,
    bytes: &[u8],
    mut keep: impl FnMut(&str, Vec<Manifest>) -> Result<(), SourceError>,
) -> Result<(), SourceError> {
    let whole = File::decode(name, bytes);
    let mut lines_before = 0;
    for piece in whole.text.strip_prefix("---\n").unwrap_or(&whole.text).split("\n---\n") {
        let named = piece.strip_prefix("# Source: ").and_then(|rest| rest.split_once('\n'));
        let (name, text) = named.unwrap_or((name, piece));
        let offset = if named.is_some() { 0 } else { lines_before };
        // The line break before `---` belongs to a block of text that ends there.
        let is_last =
            piece.as_bytes().as_ptr_range().end == whole.text.as_bytes().as_ptr_range().end;
        let text = if is_last { text.into() } else { format!("{text}\n").into() };
        let file = File { name, text, is_malformed: whole.is_malformed };
        let documents =
            file.documents().map_err(|error| file.error(error.line + offset, error.cause))?;
        let shifted = documents.into_iter().map(|it| Document { line: it.line + offset, ..it });
        keep(name, file.manifests(shifted.collect())?)?;
        lines_before += piece.matches('\n').count() + 2;
    }
    Ok(())
}

/// Reads a file of a directory source, which need not be meant for Kubernetes at all.
pub(crate) fn parse_if_manifests(name: &str, bytes: &[u8]) -> Result<Vec<Manifest>, SourceError> {
    let file = File::decode(name, bytes);
    if file.text.contains(SKIP_MARKER) {
        return Ok(Vec::new());
    }
    if file.text.starts_with(LFS_POINTER) {
        return Err(Feature::Lfs.needed_by(name));
    }
    match file.documents() {
        Ok(documents) if documents.iter().any(|document| resembles_manifest(&document.value)) => {
            file.manifests(documents)
        }
        Err(error)
            if matches!(error.cause, Cause::TooManyAliases | Cause::TooDeep)
                || text_resembles_manifest(&file.text) =>
        {
            Err(file.error(error.line, error.cause))
        }
        _ => Ok(Vec::new()),
    }
}

struct File<'a> {
    name: &'a str,
    text: Cow<'a, str>,
    is_malformed: bool,
}

impl<'a> File<'a> {
    fn decode(name: &'a str, bytes: &'a [u8]) -> Self {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        Self { name, text, is_malformed }
    }

    fn documents(&self) -> Result<Vec<Document>, bulkhead_yaml::Error> {
        let is_garbled = |c| c == '\0' || (self.is_malformed && c == char::REPLACEMENT_CHARACTER);
        if self.is_malformed || self.text.contains('\0') {
            let line = self.text.lines().take_while(|line| !line.contains(is_garbled)).count() + 1;
            let cause = Cause::Syntax("the text is not UTF-8; save the file as UTF-8".into());
            return Err(bulkhead_yaml::Error { line, cause });
        }
        bulkhead_yaml::documents(&self.text)
    }

    fn manifests(&self, documents: Vec<Document>) -> Result<Vec<Manifest>, SourceError> {
        let mut manifests = Vec::new();
        for Document { value, line } in documents {
            let mut keep = |object: Value| {
                let (json, origin) = (object.to_string().into(), format!("{}:{line}", self.name));
                manifests.push(Manifest { json, origin, source_index: 0 });
            };
            unpack(value, &mut keep).map_err(|problem| self.error(line, problem))?;
        }
        Ok(manifests)
    }

    fn error(&self, line: usize, problem: impl ToString) -> SourceError {
        SourceError::Manifest { path: self.name.to_owned(), line, problem: problem.to_string() }
    }
}

/// Hands over the object, or each object of the list.
fn unpack(value: Value, keep: &mut impl FnMut(Value)) -> Result<(), String> {
    let Value::Object(mut object) = value else {
        return Err("a manifest must be a mapping with `apiVersion`, `kind` and `metadata`; \
                    put `---` between manifests, or use `kind: List`"
            .into());
    };
    let api_version = required_text(&object, "apiVersion")?.to_owned();
    let kind = required_text(&object, "kind")?.to_owned();
    let has_body = object.contains_key("spec") || object.contains_key("status");
    match object.get_mut("items") {
        Some(Value::Null) if !has_body => Ok(()),
        Some(Value::Array(items)) => items.drain(..).zip(1..).try_for_each(|(mut item, number)| {
            inherit_type(&mut item, &api_version, &kind);
            unpack(item, keep).map_err(|problem| format!("item {number} of the list: {problem}"))
        }),
        _ => {
            check_name(&object)?;
            keep(Value::Object(object));
            Ok(())
        }
    }
}

/// The items of a list such as `ConfigMapList` may leave their type to it.
fn inherit_type(item: &mut Value, api_version: &str, list_kind: &str) {
    if let Some(kind) = list_kind.strip_suffix("List").filter(|kind| !kind.is_empty())
        && let Value::Object(item) = item
        && !item.contains_key("kind")
        && !item.contains_key("apiVersion")
    {
        item.insert("apiVersion".into(), api_version.into());
        item.insert("kind".into(), kind.into());
    }
}

fn check_name(object: &Map<String, Value>) -> Result<(), String> {
    let Some(Value::Object(metadata)) = object.get("metadata") else {
        return Err(missing("metadata.name"));
    };
    required_text(metadata, "generateName")
        .or_else(|_| required_text(metadata, "name"))
        .map(drop)
        .map_err(|problem| problem.replacen("`name`", "`metadata.name`", 1))
}

fn required_text<'a>(object: &'a Map<String, Value>, key: &str) -> Result<&'a str, String> {
    match object.get(key) {
        Some(Value::String(text)) if !text.is_empty() => Ok(text),
        None | Some(Value::Null | Value::String(_)) => Err(missing(key)),
        Some(_) => Err(format!("`{key}` must be text; put it in quotes")),
    }
}

fn missing(field: &str) -> String {
    format!("`{field}` is missing; add it, or exclude the file if it is not for Kubernetes")
}

fn resembles_manifest(value: &Value) -> bool {
    match value {
        Value::Object(object) => {
            has_telltale_keys(|wanted| object.keys().any(|key| key.eq_ignore_ascii_case(wanted)))
        }
        Value::Array(items) => items.iter().any(resembles_manifest),
        Value::String(text) => text_resembles_manifest(text),
        _ => false,
    }
}

/// Judges text that cannot be parsed. Dropping NULs makes UTF-16 without a BOM legible.
fn text_resembles_manifest(text: &str) -> bool {
    let text = text.replace(['\0', '"', '\'', ' '], "").to_ascii_lowercase();
    has_telltale_keys(|key| text.contains(&format!("{key}:")))
}

fn has_telltale_keys(has: impl Fn(&str) -> bool) -> bool {
    TELLTALE_KEYS.into_iter().filter(|key| has(key)).count() >= 2
}
