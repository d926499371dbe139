//! Decides which tool renders a source, and prepares its work.

use std::sync::Arc;

use bulkhead_api::ApplicationSource;

use crate::directory::Listing;
use crate::key::KeyBuilder;
use crate::limits::{Deadline, Limits};
use crate::manifest::parse_output;
use crate::snapshot::{Folder, Kind};
use crate::tools::{Action, Context, Input, Site, helm, jsonnet, kustomize, overrides, plugin};
use crate::{FileProblem, Manifest, SourceError};

/// The tool that renders a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceType {
    /// Plain manifests and Jsonnet.
    Directory,
    /// A Helm chart.
    Helm,
    /// A kustomization.
    Kustomize,
    /// A config management plugin.
    Plugin,
}

impl SourceType {
    /// The name in `status.sourceType`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Directory => "Directory",
            Self::Helm => "Helm",
            Self::Kustomize => "Kustomize",
            Self::Plugin => "Plugin",
        }
    }

    /// The tool whose options are set. Empty options choose no tool, except an empty `plugin`.
    fn explicit(spec: &ApplicationSource) -> Result<Option<Self>, SourceError> {
        fn is_set<T: Default + PartialEq>(options: &Option<Box<T>>) -> bool {
            options.as_deref().is_some_and(|options| *options != T::default())
        }
        let tools = [
            (Self::Directory, is_set(&spec.directory)),
            (Self::Helm, is_set(&spec.helm)),
            (Self::Kustomize, is_set(&spec.kustomize)),
            (Self::Plugin, spec.plugin.is_some()),
        ];
        let mut chosen = tools.into_iter().filter_map(|(tool, is_set)| is_set.then_some(tool));
        match (chosen.next(), chosen.next()) {
            (only, None) => Ok(only),
            _ => Err(SourceError::invalid(
                "directory`, `helm`, `kustomize` and `plugin",
                "they exclude each other; keep one",
            )),
        }
    }

    fn detect(folder: &Folder) -> Self {
        let has = |name| folder.get(name).is_some_and(|node| node.kind != Kind::Folder);
        if kustomize::FILE_NAMES.into_iter().any(has) {
            Self::Kustomize
        } else if has("Chart.yaml") {
            Self::Helm
        } else {
            Self::Directory
        }
    }
}

/// The work of rendering one source. Preparing it runs no tool, and tells its key.
#[derive(Default)]
pub(crate) struct Job {
    /// `None` if the source only lends its files to others.
    pub source_type: Option<SourceType>,
    listing: Option<Listing>,
    pub action: Option<Arc<Action>>,
}

impl Job {
    pub fn prepare(
        context: &Context,
        index: usize,
        deadline: Deadline,
    ) -> Result<Self, SourceError> {
        let spec = context.admitted.sources()[index].spec();
        let Input { revision, snapshot } = &context.inputs[index];
        if spec.path.is_empty() && spec.chart.is_empty() {
            return Ok(Self::default());
        }
        let path = if spec.chart.is_empty() { &*spec.path } else { "" };
        let folder = snapshot.find(path)?.filter(|found| found.node.kind == Kind::Folder);
        let folder = &folder.ok_or_else(|| SourceError::UnknownPath {
            path: spec.path.clone(),
            revision: revision.to_string(),
        })?;
        let site = Site { context, index, spec, folder, deadline };
        Self::choose(&Site { spec: &*overrides::apply(&site)?, ..site })
    }

    fn choose(site: &Site) -> Result<Self, SourceError> {
        let of = |tool, action| Self {
            source_type: Some(tool),
            listing: None,
            action: Some(Arc::new(action)),
        };
        let tool = match SourceType::explicit(site.spec)? {
            Some(tool) => tool,
            None => match plugin::discovered(site)? {
                Some(action) => return Ok(of(SourceType::Plugin, action)),
                None if !site.spec.chart.is_empty() => SourceType::Helm,
                None => SourceType::detect(&*site.snapshot().objects.folder(site.folder.node.id)?),
            },
        };
        match tool {
            SourceType::Directory => Self::directory(site),
            SourceType::Helm => Ok(of(tool, helm::plan(site)?)),
            SourceType::Kustomize => Ok(of(tool, kustomize::plan(site)?)),
            SourceType::Plugin => Ok(of(tool, plugin::plan(site)?)),
        }
    }

    fn directory(site: &Site) -> Result<Self, SourceError> {
        let options = site.spec.directory.as_deref().cloned().unwrap_or_default();
        let listing = Listing::new(site.snapshot(), site.folder, &options, site.deadline)?;
        let action = match &*listing.programs {
            [] => None,
            files => Some(Arc::new(jsonnet::plan(site, &options.jsonnet, files)?)),
        };
        Ok(Self { source_type: Some(SourceType::Directory), listing: Some(listing), action })
    }

    /// Adds all that the manifests depend on.
    pub fn add_to_key(&self, key: &mut KeyBuilder) {
        key.add(self.source_type.map_or("", SourceType::as_str));
        self.listing.iter().for_each(|listing| listing.add_to_key(key));
        key.add_all(self.action.iter().map(|action| *action.key().as_bytes()));
    }

    /// Adds the plain manifests to `output`, and then those that the action `printed`.
    pub fn read(
        &self,
        printed: &[u8],
        limits: &Limits,
        deadline: Deadline,
        mut output: Output,
    ) -> Result<Output, SourceError> {
        if let Some(listing) = &self.listing {
            listing.render(limits, deadline, &mut output)?;
        }
        if let Some(action) = &self.action {
            parse_output(&action.origin(), printed, |name, manifests| {
                deadline.check()?;
                output.add(name, manifests)
            })?;
        }
        Ok(output)
    }
}

/// Collects the manifests of an app, up to a size.
pub(crate) struct Output {
    pub manifests: Vec<Manifest>,
    /// The source that is being rendered.
    pub source_index: usize,
    bytes: u64,
    limit: u64,
}

impl Output {
    pub fn new(limit: u64) -> Self {
        Self { manifests: Vec::new(), source_index: 0, bytes: 0, limit }
    }

    /// Takes the manifests that came from the file at `path`.
    pub fn add(&mut self, path: &str, manifests: Vec<Manifest>) -> Result<(), SourceError> {
        for manifest in manifests {
            self.bytes += (manifest.json.len() + manifest.origin.len()) as u64;
            if self.bytes > self.limit {
                return Err(FileProblem::TooMuchOutput(self.limit).at(path));
            }
            self.manifests.push(Manifest { source_index: self.source_index, ..manifest });
        }
        Ok(())
    }
}
