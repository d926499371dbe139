//! Follows a kustomization to every file that Kustomize will read.
//!
//! A missing file is left for Kustomize to report. A URL is fetched here, and replaced by a path.

use std::collections::HashSet;
use std::rc::Rc;

use bulkhead_api::KustomizeSource;
use bulkhead_policy::RepoUrl;
use serde_json::Value;

use super::references::{self, Role, field};
use super::remote::Remote;
use super::{FILE_NAMES, edit};
use crate::snapshot::{Found, Kind, Snapshot, join};
use crate::tools::action::REPOSITORY;
use crate::tools::helm::{copy_chart, remote_chart};
use crate::tools::layout::Entry;
use crate::tools::{
    Action, Need, Site, ToolError, find_folder, is_web_url, read_text, read_yaml, relative, tidy,
};
use crate::{FileProblem, SourceError};

/// A folder of one repository.
#[derive(Clone)]
struct Root {
    snapshot: Snapshot,
    /// Where the layout has the repository.
    mount: Rc<str>,
    path: String,
}

impl Root {
    fn place(&self, path: &str) -> String {
        tidy(&join(&self.mount, path))
    }

    fn locate(&self, path: &str) -> Result<String, SourceError> {
        if path.starts_with('/') {
            return Err(FileProblem::LeavesRepository.at(path));
        }
        Ok(tidy(&join(&self.path, path)))
    }
}

struct Walk<'a> {
    site: &'a Site<'a>,
    action: &'a mut Action,
    /// Kustomizations yet to read, each with the one whose plugins its objects configure.
    ahead: Vec<(Root, Option<Root>)>,
    seen: HashSet<(String, Option<String>)>,
    /// The repository and revision of each remote base, and each URL of a file.
    remotes: Vec<String>,
    uses_helm: bool,
}

/// Fills the action's layout. Tells whether the build runs Helm.
pub(super) fn gather(
    site: &Site,
    options: &KustomizeSource,
    action: &mut Action,
) -> Result<bool, SourceError> {
    let (ahead, seen, remotes) = Default::default();
    let mut walk = Walk { site, action, ahead, seen, remotes, uses_helm: false };
    let (snapshot, path) = (site.snapshot().clone(), site.folder.path.clone());
    walk.kustomization(&Root { snapshot, mount: REPOSITORY.into(), path }, None, Some(options))?;
    while let Some((root, user)) = walk.ahead.pop() {
        walk.kustomization(&root, user.as_ref(), None)?;
    }
    Ok(walk.uses_helm)
}

impl Walk<'_> {
    fn kustomization(
        &mut self,
        root: &Root,
        user: Option<&Root>,
        options: Option<&KustomizeSource>,
    ) -> Result<(), SourceError> {
        let place = |root: &Root| root.place(&root.path);
        if !self.seen.insert((place(root), user.map(place))) {
            return Ok(());
        }
        self.action.layout.insert(&place(root), Entry::Folder);
        for name in FILE_NAMES {
            let Some(file) = self.mirror(root, name)? else { continue };
            let Some(original) = read_yaml::<Value>(&root.snapshot, &file.path)? else { continue };
            let mut edited = original.clone();
            if let Some(options) = options {
                edit::apply(self.site, options, &mut edited, &file.path)?;
            }
            self.follow(root, &mut edited, references::IN_KUSTOMIZATION, user)?;
            let home = field(field(&edited, "helmGlobals"), "chartHome");
            for chart in field(&edited, "helmCharts").as_array().into_iter().flatten() {
                self.chart(root, chart, home)?;
            }
            if edited != original {
                self.action
                    .layout
                    .insert(&root.place(&file.path), Entry::text(&edited.to_string()));
            }
        }
        Ok(())
    }

    fn mirror(&mut self, root: &Root, path: &str) -> Result<Option<Found>, SourceError> {
        self.action.layout.mirror(&root.snapshot, &root.mount, &root.locate(path)?)
    }

    fn follow(
        &mut self,
        root: &Root,
        document: &mut Value,
        places: &[(&str, Role)],
        user: Option<&Root>,
    ) -> Result<(), SourceError> {
        for &(way, role) in places {
            for text in references::texts(document, way) {
                let user = if role == Role::Plugin { Some(root) } else { user };
                let user = user.filter(|_| matches!(role, Role::Plugin | Role::Resource));
                // Patches and plugins may stand where their path would.
                if text.contains(['\n', '{']) && role != Role::Keyed {
                    user.map_or(Ok(()), |user| self.plugins(user, text))?;
                    continue;
                }
                let start = text.find('=').filter(|_| role == Role::Keyed).map_or(0, |at| at + 1);
                let path = &text[start..];
                let remote = match role {
                    Role::Resource | Role::Plugin => Remote::parse(path),
                    Role::File | Role::Keyed => is_web_url(path).then_some(Remote::File),
                };
                if let Some(remote) = remote {
                    let local = self.remote(root, path, remote, user)?;
                    text.replace_range(start.., &local);
                } else if let Some(found) = self.mirror(root, path)? {
                    if references::is_secret(way) {
                        self.action.wording.secret_files.push(root.place(&found.path));
                    }
                    self.enter(root, found, user)?;
                }
            }
        }
        Ok(())
    }

    fn enter(&mut self, root: &Root, found: Found, user: Option<&Root>) -> Result<(), SourceError> {
        if found.node.kind == Kind::Folder {
            self.ahead.push((Root { path: found.path, ..root.clone() }, user.cloned()));
        } else if let Some(user) = user {
            self.plugins(user, &read_text(&root.snapshot, &found)?)?;
        }
        Ok(())
    }

    /// The paths in a plugin's configuration are relative to the kustomization that uses it.
    fn plugins(&mut self, user: &Root, text: &str) -> Result<(), SourceError> {
        for document in bulkhead_yaml::documents(text).unwrap_or_default() {
            let mut config = document.value;
            if config["apiVersion"] == "builtin" {
                self.follow(user, &mut config, references::IN_PLUGIN, None)?;
                if config["kind"] == "HelmChartInflationGenerator" {
                    self.chart(user, &config, field(&config, "chartHome"))?;
                }
            }
        }
        Ok(())
    }

    /// Mounts what `url` names, and gives the path to it from `root`.
    fn remote(
        &mut self,
        root: &Root,
        url: &str,
        remote: Remote,
        user: Option<&Root>,
    ) -> Result<String, SourceError> {
        let (needs, here) = (&self.site.context.needs, root.place(&root.path));
        let Remote::Base { repository, path, revision } = remote else {
            // Kustomize reads files only from below the kustomization. A generator keys on the name.
            let name = url.split('?').next().and_then(|url| url.rsplit('/').next());
            let name = name.filter(|name| !matches!(*name, "" | "." | "..")).unwrap_or("file");
            let local = format!(".bulkhead-remote-{}/{name}", self.number(url));
            self.action.layout.insert(&join(&here, &local), self.site.download(url)?.1);
            return Ok(local);
        };
        let invalid = |error| ToolError::file(&root.path, format!("a remote base: {error}"));
        let url = RepoUrl::parse(&repository).map_err(invalid)?;
        let mount = format!("remote-{}", self.number(&format!("{repository}?{revision}")));
        self.action.wording.names.push((format!("{mount}/"), format!("{url}//")));
        let local = relative(&here, &join(&mount, &tidy(&path)));
        if let Some(snapshot) = needs.tree(Need::Tree { url, chart: None, revision })? {
            let top = Root { snapshot, mount: mount.into(), path: String::new() };
            if let Some(found) = self.mirror(&top, &path)? {
                self.enter(&top, found, user)?;
            }
        }
        Ok(local)
    }

    fn number(&mut self, remote: &str) -> usize {
        self.remotes.iter().position(|known| known == remote).unwrap_or_else(|| {
            self.remotes.push(remote.to_owned());
            self.remotes.len() - 1
        })
    }

    /// Puts a chart where Kustomize looks before it would pull it.
    fn chart(&mut self, root: &Root, chart: &Value, home: &Value) -> Result<(), SourceError> {
        self.uses_helm = true;
        let text = |name| field(chart, name).as_str().unwrap_or_default();
        let (name, repository, version) = (text("name"), text("repo"), text("version"));
        let mut home = home.as_str().filter(|home| !home.is_empty()).unwrap_or("charts").to_owned();
        if !repository.is_empty() && !version.is_empty() {
            home = format!("{home}/{name}-{version}");
        }
        let path = format!("{home}/{name}");
        let found = match self.mirror(root, &path)? {
            Some(found) => find_folder(&root.snapshot, &found.path)?
                .map(|found| (root.place(&found.path), root.snapshot.clone(), found)),
            None if repository.is_empty() => None,
            None => {
                // Whatever exists of the way there may be a link.
                let (mut known, mut rest) = (root.locate(&path)?, String::new());
                let start = loop {
                    let layout = &mut self.action.layout;
                    if let Some(found) = layout.mirror(&root.snapshot, &root.mount, &known)? {
                        break found.path;
                    }
                    let (parent, name) = known.rsplit_once('/').unwrap_or(("", &known));
                    (rest, known) = (format!("{name}/{rest}"), parent.to_owned());
                };
                let chart = remote_chart(self.site, repository, name, version)?;
                chart.map(|(snapshot, found)| (root.place(&join(&start, &rest)), snapshot, found))
            }
        };
        let Some((place, snapshot, found)) = found else { return Ok(()) };
        copy_chart(&mut self.action.layout, &snapshot, &found, &place)
    }
}
