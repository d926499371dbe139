//! The values of a release. Helm itself ranks them: files in order, then `--set`, `--set-string`
//! and `--set-file`.

use std::collections::HashSet;

use bulkhead_api::HelmSource;

use crate::SourceError;
use crate::snapshot::{Found, Snapshot};
use crate::tools::layout::Entry;
use crate::tools::variables::Variables;
use crate::tools::{Action, Site, ToolError, find_file, globs, tidy};

pub(super) fn arguments(
    site: &Site,
    options: &HelmSource,
    action: &mut Action,
) -> Result<Vec<String>, SourceError> {
    let variables = Variables::of(site);
    let mut arguments = Vec::new();
    let mut files = value_files(site, options, &variables, action)?;
    if let Some(object) = &options.values_object {
        files.push((
            "helm.valuesObject".into(),
            Entry::text(&serde_json::json!(object).to_string()),
        ));
    } else if !options.values.is_empty() {
        files.push(("helm.values".into(), Entry::text(&options.values)));
    }
    for (name, entry) in files {
        arguments.push(format!("--values={}", add_input(action, name, entry)));
    }
    for parameter in &options.parameters {
        let flag = if parameter.force_string { "--set-string" } else { "--set" };
        let value = variables.expand(&parameter.value);
        arguments.push(format!("{flag}={}={}", parameter.name, escape_commas(&value)));
        action.wording.secret_values.extend(value.split(['{', ',', '}']).map(str::to_owned));
        action.wording.secret_values.push(value);
    }
    for parameter in &options.file_parameters {
        // With these, the name could set a second value from a path of its own.
        if parameter.name.contains(['=', ',']) {
            return Err(SourceError::invalid("helm.fileParameters", "a name has `=` or `,` in it"));
        }
        let place = Place::of(site, &parameter.path, &variables)?;
        let missing = || ToolError::file(&place.name(), "`helm.fileParameters` names no file");
        let (name, entry) = place.file()?.ok_or_else(missing)?;
        arguments.push(format!("--set-file={}={}", parameter.name, add_input(action, name, entry)));
    }
    Ok(arguments)
}

/// Gives a file a path with no character that Helm would read as syntax.
fn add_input(action: &mut Action, name: String, entry: Entry) -> String {
    let path = format!("input-{}.yaml", action.wording.secret_files.len());
    action.layout.insert(&path, entry);
    action.wording.secret_files.push(path.clone());
    action.wording.names.push((path.clone(), name));
    path
}

/// Each file counts once: where it is first named, or else where a pattern first matches it.
fn value_files(
    site: &Site,
    options: &HelmSource,
    variables: &Variables,
    action: &mut Action,
) -> Result<Vec<(String, Entry)>, SourceError> {
    let mut found = Vec::new();
    for text in &options.value_files {
        action.layout.visit(text)?;
        let place = Place::of(site, text, variables)?;
        let (count, is_named) = (found.len(), !place.is_pattern());
        match &place {
            Place::Tree { prefix, snapshot, path } if !is_named => {
                let matches = globs::find(snapshot, path, &mut action.layout)?.into_iter();
                let file = |it: Found| (format!("{prefix}{}", it.path), Entry::file(snapshot, &it));
                found.extend(matches.map(|it| (file(it), false)));
            }
            _ => found.extend(place.file()?.map(|file| (file, true))),
        }
        if found.len() == count && !options.ignore_missing_value_files {
            let problem = "there is no such value file; push it, correct `helm.valueFiles`, \
                           or set `helm.ignoreMissingValueFiles`";
            return Err(ToolError::file(&place.name(), problem));
        }
    }
    let named = found.iter().filter(|(_, is_named)| *is_named);
    let named: HashSet<_> = named.map(|((name, _), _)| name.clone()).collect();
    let mut seen = HashSet::new();
    found.retain(|((name, _), is_named)| {
        (*is_named || !named.contains(name)) && seen.insert(name.clone())
    });
    Ok(found.into_iter().map(|(file, _)| file).collect())
}

/// Where a value file is.
enum Place<'a> {
    Tree { prefix: String, snapshot: &'a Snapshot, path: String },
    Url(String, Entry),
}

impl<'a> Place<'a> {
    fn of(site: &Site<'a>, text: &str, variables: &Variables) -> Result<Self, SourceError> {
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        if let Some(name) = first.strip_prefix('$').filter(|name| !name.contains("ARGOCD_APP_")) {
            let sources = site.context.admitted.sources().iter().zip(&site.context.inputs);
            let mut lenders = sources.filter(|(source, _)| source.spec().r#ref == name);
            let (Some((_, lender)), None) = (lenders.next(), lenders.next()) else {
                return Err(ToolError::file(
                    text,
                    format!("exactly one source must have `ref: {name}`"),
                ));
            };
            let (prefix, path) = (format!("{first}/"), tidy(&variables.expand(rest)));
            return Ok(Self::Tree { prefix, snapshot: &lender.snapshot, path });
        }
        let text = variables.expand(text);
        if text.contains("://") {
            let (name, entry) = site.download(&text)?;
            return Ok(Self::Url(name, entry));
        }
        Ok(Self::Tree {
            prefix: String::new(),
            snapshot: site.snapshot(),
            path: site.locate(&text),
        })
    }

    fn is_pattern(&self) -> bool {
        matches!(self, Self::Tree { path, .. } if globs::is_pattern(path))
    }

    fn name(&self) -> String {
        match self {
            Self::Tree { prefix, path, .. } => format!("{prefix}{path}"),
            Self::Url(name, _) => name.clone(),
        }
    }

    fn file(&self) -> Result<Option<(String, Entry)>, SourceError> {
        Ok(match self {
            Self::Tree { prefix, snapshot, path } => find_file(snapshot, path)?
                .map(|file| (format!("{prefix}{}", file.path), Entry::file(snapshot, &file))),
            Self::Url(name, entry) => Some((name.clone(), entry.clone())),
        })
    }
}

/// A comma would end the value, but in `{a,b}` it parts the items of a list.
fn escape_commas(value: &str) -> String {
    if value.starts_with('{') && value.ends_with('}') {
        return value.to_owned();
    }
    value.replace("\\,", ",").replace(',', "\\,")
}
