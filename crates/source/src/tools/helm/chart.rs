//! The files of a chart, and the dependencies that `helm dependency build` would add to them.

use std::collections::HashSet;

use bulkhead_glob::PathPattern;
use bulkhead_policy::RepoUrl;
use serde_json::Value;

use crate::SourceError;
use crate::snapshot::{Found, Kind, Snapshot, join};
use crate::tools::layout::Layout;
use crate::tools::{Need, Site, ToolError, find_file, find_folder, read_text, read_yaml};
use crate::version::Range;

/// The files that list dependencies, each with its lock. The second is that of `apiVersion: v1`.
const LISTS: [(&str, &str); 2] =
    [("Chart.yaml", "Chart.lock"), ("requirements.yaml", "requirements.lock")];

/// Puts the chart at `to`, without the files that Helm would pass over.
pub(in crate::tools) fn copy_chart(
    layout: &mut Layout,
    snapshot: &Snapshot,
    chart: &Found,
    to: &str,
) -> Result<(), SourceError> {
    let file = find_file(snapshot, &join(&chart.path, ".helmignore"))?;
    let text = file.map(|file| read_text(snapshot, &file)).transpose()?.unwrap_or_default();
    let lines = text.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'));
    // Helm reads the file again, so any rule that is not plain is left to it.
    let rules: Option<Vec<_>> = lines.map(IgnoreRule::new).collect();
    let rules = rules.unwrap_or_default();
    let skip = |path: &str, is_folder| {
        path != ".helmignore" && rules.iter().any(|rule| rule.covers(path, is_folder))
    };
    layout.copy(snapshot, chart, to, &skip)
}

struct IgnoreRule {
    pattern: PathPattern,
    is_for_folders: bool,
    is_for_names: bool,
}

impl IgnoreRule {
    fn new(line: &str) -> Option<Self> {
        let text = line.strip_suffix('/').unwrap_or(line);
        let pattern = PathPattern::new(text.strip_prefix('/').unwrap_or(text)).ok()?;
        let rule =
            Self { pattern, is_for_folders: text != line, is_for_names: !text.contains('/') };
        (!line.starts_with('!')).then_some(rule)
    }

    fn covers(&self, path: &str, is_folder: bool) -> bool {
        let name = path.rsplit('/').next().filter(|_| self.is_for_names);
        (is_folder || !self.is_for_folders) && self.pattern.matches(name.unwrap_or(path))
    }
}

/// The files of a chart in a Helm repository or a registry, once they are fetched.
pub(in crate::tools) fn remote_chart(
    site: &Site,
    repository: &str,
    name: &str,
    version: &str,
) -> Result<Option<(Snapshot, Found)>, SourceError> {
    let (chart, version) = (name.to_owned(), if version.is_empty() { "*" } else { version }.into());
    let need = match repository.strip_prefix('@').or(repository.strip_prefix("alias:")) {
        Some(repository) => Need::NamedChart { repository: repository.into(), chart, version },
        None => {
            let invalid = |error| {
                ToolError::file(
                    site.subject(),
                    format!("the repository of the chart `{name}`: {error}"),
                )
            };
            let url = RepoUrl::parse(repository).map_err(invalid)?;
            Need::Tree { url, chart: Some(chart), revision: version }
        }
    };
    let Some(snapshot) = site.context.needs.tree(need)? else { return Ok(None) };
    Ok(snapshot.find("")?.map(|root| (snapshot, root)))
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Dependency {
    name: String,
    repository: String,
    version: String,
}

/// Adds each dependency that the chart's `charts` folder lacks to the chart at `to`.
pub(super) fn add_dependencies(
    site: &Site,
    layout: &mut Layout,
    to: &str,
) -> Result<(), SourceError> {
    let dependencies = dependencies(site)?;
    if dependencies.is_empty() {
        return Ok(());
    }
    let (present, mut seen) = (Present::of(site)?, HashSet::new());
    for dependency in dependencies {
        let Dependency { name, repository, version } = &dependency;
        if repository.is_empty() || present.has(name) || !seen.insert(dependency.clone()) {
            continue;
        }
        let chart = match repository.strip_prefix("file://") {
            Some(path) => {
                let path = if path.starts_with('/') { path.to_owned() } else { site.locate(path) };
                let missing = || {
                    ToolError::file(
                        &path,
                        format!("the dependency `{name}` is not here; correct its `repository`"),
                    )
                };
                Some((
                    site.snapshot().clone(),
                    find_folder(site.snapshot(), &path)?.ok_or_else(missing)?,
                ))
            }
            None => remote_chart(site, repository, name, version)?,
        };
        if let Some((snapshot, chart)) = chart {
            copy_chart(
                layout,
                &snapshot,
                &chart,
                &format!("{to}/charts/dependency-{:03}", seen.len()),
            )?;
        }
    }
    Ok(())
}

/// The dependencies, at the versions that the lock file has for them.
fn dependencies(site: &Site) -> Result<Vec<Dependency>, SourceError> {
    let read = |name| {
        let file = read_yaml::<Value>(site.snapshot(), &site.locate(name))?;
        let list = file.as_ref().and_then(|file| file["dependencies"].as_array());
        let dependency = |entry: &Value| {
            let text = |field| match &entry[field] {
                Value::Number(number) => number.to_string(),
                other => other.as_str().unwrap_or_default().to_owned(),
            };
            Dependency {
                name: text("name"),
                repository: text("repository"),
                version: text("version"),
            }
        };
        Ok::<_, SourceError>(list.map(|list| list.iter().map(dependency).collect::<Vec<_>>()))
    };
    for (list, lock) in LISTS {
        let Some(mut dependencies) = read(list)? else { continue };
        let locked = read(lock)?.unwrap_or_default();
        for dependency in &mut dependencies {
            // A lock that the list has moved away from would deploy what nobody asks for.
            let fits = |pinned: &&Dependency| {
                pinned.name == dependency.name && allows(&dependency.version, &pinned.version)
            };
            if let Some(pinned) = locked.iter().find(fits) {
                dependency.version.clone_from(&pinned.version);
            }
        }
        return Ok(dependencies);
    }
    Ok(Vec::new())
}

fn allows(range: &str, version: &str) -> bool {
    Range::parse(range).is_none_or(|range| range.highest([(version, ())].into_iter()).is_some())
}

/// What the `charts` folder holds.
#[derive(Default)]
struct Present {
    charts: Vec<String>,
    archives: Vec<String>,
}

impl Present {
    fn of(site: &Site) -> Result<Self, SourceError> {
        let (snapshot, mut present) = (site.snapshot(), Self::default());
        let Some(folder) = find_folder(snapshot, &site.locate("charts"))? else {
            return Ok(present);
        };
        for (name, node) in snapshot.objects.folder(folder.node.id)?.entries() {
            site.deadline.check()?;
            if let Some(archive) = name.strip_suffix(".tgz") {
                present.archives.push(archive.to_owned());
            } else if node.kind != Kind::File {
                let chart =
                    read_yaml::<Value>(snapshot, &format!("{}/{name}/Chart.yaml", folder.path))?;
                present
                    .charts
                    .extend(chart.and_then(|chart| chart["name"].as_str().map(String::from)));
            }
        }
        Ok(present)
    }

    fn has(&self, name: &str) -> bool {
        let is_version = |rest: &str| {
            let digits = rest.strip_prefix('-').map(|rest| rest.trim_start_matches('v'));
            rest.is_empty() || digits.is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()))
        };
        self.charts.iter().any(|chart| chart == name)
            || self.archives.iter().any(|file| file.strip_prefix(name).is_some_and(is_version))
    }
}
