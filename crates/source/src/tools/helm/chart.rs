//! The files of a chart, and the dependencies that `helm dependency build` would add to them.

use std::collections::HashSet;

use bulkhead_policy::RepoUrl;
use serde_json::Value;

use super::ignore::copy_chart;
use crate::SourceError;
use crate::snapshot::{Found, Kind, Snapshot};
use crate::tools::layout::Layout;
use crate::tools::{Need, Site, ToolError, find_folder, read_yaml};
use crate::version::Range;

/// The files that list dependencies, each with its lock. The second is that of `apiVersion: v1`.
const LISTS: [(&str, &str); 2] =
    [("Chart.yaml", "Chart.lock"), ("requirements.yaml", "requirements.lock")];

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
        let place = format!("{to}/charts/dependency-{:03}", seen.len());
        if let Some(path) = repository.strip_prefix("file://") {
            let path = if path.starts_with('/') { path.to_owned() } else { site.locate(path) };
            let problem = format!("the dependency `{name}` is not here; correct its `repository`");
            let chart =
                find_folder(site.snapshot(), &path)?.ok_or(ToolError::file(&path, problem))?;
            copy_chart(layout, site.snapshot(), &chart, &place)?;
        } else if let Some((snapshot, chart)) = remote_chart(site, repository, name, version)? {
            layout.copy(&snapshot, &chart, &place, &|_, _| false)?;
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
