//! Decides which tool renders a source, and prepares its work.

use bulkhead_api::ApplicationSource;

use crate::directory::Listing;
use crate::key::KeyBuilder;
use crate::limits::{Deadline, Limits};
use crate::snapshot::{Folder, Kind, Snapshot, join};
use crate::{Feature, FileProblem, Manifest, Revision, SourceError};

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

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
        if KUSTOMIZATIONS.into_iter().any(has) {
            Self::Kustomize
        } else if has("Chart.yaml") {
            Self::Helm
        } else {
            Self::Directory
        }
    }
}

/// One source of an app, with its files at hand.
pub(crate) struct Input {
    pub spec: ApplicationSource,
    pub revision: Revision,
    pub snapshot: Snapshot,
}

/// The work of rendering one source. Preparing it is cheap, and tells its key.
pub(crate) enum Job {
    /// The source only lends its files to others.
    Nothing,
    Directory(Listing),
}

impl Job {
    /// `app` is the name that override files know the app by.
    pub fn prepare(input: &Input, app: &str, deadline: Deadline) -> Result<Self, SourceError> {
        let Input { spec, revision, snapshot } = input;
        if spec.path.is_empty() {
            return Ok(Self::Nothing);
        }
        let found = snapshot.find(&spec.path)?.filter(|found| found.node.kind == Kind::Folder);
        let found = found.ok_or_else(|| SourceError::UnknownPath {
            path: spec.path.clone(),
            revision: revision.to_string(),
        })?;
        let folder = snapshot.objects.folder(found.node.id)?;
        for name in [".argocd-source.yaml", &format!(".argocd-source-{app}.yaml")] {
            if folder.get(name).is_some() {
                return Err(Feature::Overrides.needed_by(join(&found.path, name)));
            }
        }
        match SourceType::explicit(spec)?.unwrap_or_else(|| SourceType::detect(&folder)) {
            SourceType::Directory => {
                let options = spec.directory.as_deref().cloned().unwrap_or_default();
                Listing::new(snapshot, &found, &options, deadline).map(Self::Directory)
            }
            SourceType::Helm => Err(Feature::Helm.needed_by(&spec.path)),
            SourceType::Kustomize => Err(Feature::Kustomize.needed_by(&spec.path)),
            SourceType::Plugin => Err(Feature::Plugin.needed_by(&spec.path)),
        }
    }

    pub fn source_type(&self) -> Option<SourceType> {
        match self {
            Self::Nothing => None,
            Self::Directory(_) => Some(SourceType::Directory),
        }
    }

    /// Adds all that the manifests depend on.
    pub fn add_to_key(&self, key: &mut KeyBuilder) {
        key.add(self.source_type().map_or("", SourceType::as_str));
        match self {
            Self::Nothing => {}
            Self::Directory(listing) => listing.add_to_key(key),
        }
    }

    pub fn run(
        &self,
        limits: &Limits,
        deadline: Deadline,
        output: &mut Output,
    ) -> Result<(), SourceError> {
        match self {
            Self::Nothing => Ok(()),
            Self::Directory(listing) => listing.render(limits, deadline, output),
        }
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
    pub fn new(limits: &Limits) -> Self {
        Self { manifests: Vec::new(), source_index: 0, bytes: 0, limit: limits.output_bytes() }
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
