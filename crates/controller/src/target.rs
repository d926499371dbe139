//! What an app's sources declare at one revision.

use std::sync::Arc;

use bulkhead_plan::operation::Versions;
use bulkhead_plan::{Desired, Input, ManifestError, Surroundings};
use bulkhead_policy::{Admitted, Refusal};
use bulkhead_source::{
    ContentKey, Freshness, Manifest, RenderRequest, SourceError, Sources, parse_manifests,
};

use crate::world::{Rulebook, World};

const INLINE: &str = "operation.sync.manifests";

#[derive(Debug, thiserror::Error)]
pub(crate) enum TargetError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error(
        "{INLINE} is refused, since it would bypass the project's sourceRepos; commit the manifests instead"
    )]
    Inline,
    #[error(
        "resource.exclusions or resource.inclusions cannot be read; the administrator must correct argocd-cm"
    )]
    Filter,
}

impl TargetError {
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Source(error) if error.is_transient())
    }
}

#[derive(Clone)]
pub(crate) struct Target {
    pub versions: Versions,
    pub desired: Arc<Desired>,
    /// The tool of each source.
    pub source_types: Vec<String>,
    content: Option<ContentKey>,
    namespace: String,
    rulebook: Arc<Rulebook>,
}

/// Loads targets for one app.
pub(crate) struct Loader<'a> {
    pub sources: &'a Sources,
    pub world: &'a World,
    pub admitted: &'a Admitted,
}

impl Loader<'_> {
    /// Resolves and renders `versions`, whose revisions may be empty. `earlier` saves the render
    /// if it was made from the same content.
    pub async fn load(
        &self,
        mut versions: Versions,
        freshness: Freshness,
        earlier: Option<&Target>,
        hard: bool,
    ) -> Result<Target, TargetError> {
        let admitted = self.admitted.with_sources(&versions.pinned_sources())?;
        let revisions = self.sources.resolve(&admitted, freshness).await?;
        versions.revisions =
            revisions.iter().map(|revision| revision.as_str().to_owned()).collect();
        let request = RenderRequest { admitted: &admitted, catalog: &self.world.catalog, hard };
        if let Some(earlier) =
            earlier.filter(|earlier| !hard && earlier.content.is_some() && self.fits(earlier))
            && self.sources.content_key(&request, &revisions).await? == earlier.content
        {
            return Ok(Target { versions, ..earlier.clone() });
        }
        let rendered = self.sources.render(&request, &revisions).await?;
        let source_types = rendered
            .source_types
            .iter()
            .map(|tool| tool.map_or("", |tool| tool.as_str()).to_owned())
            .collect();
        Ok(Target {
            source_types,
            content: Some(rendered.key),
            ..self.read(versions, &rendered.manifests)?
        })
    }

    /// The target for manifests that came with an operation.
    pub fn inline(&self, versions: Versions, texts: &[String]) -> Result<Target, TargetError> {
        if !self.admitted.permits_inline_manifests() {
            return Err(TargetError::Inline);
        }
        let mut manifests = Vec::new();
        for (index, text) in texts.iter().enumerate() {
            manifests.extend(parse_manifests(&format!("{INLINE}[{index}]"), text.as_bytes())?);
        }
        self.read(versions, &manifests)
    }

    /// Whether `target`'s manifests would be read the same way now.
    pub fn fits(&self, target: &Target) -> bool {
        Arc::ptr_eq(&target.rulebook, &self.world.rulebook)
            && target.namespace == self.admitted.namespace()
            && target.desired.fits(&self.world.catalog)
    }

    fn read(&self, versions: Versions, manifests: &[Manifest]) -> Result<Target, TargetError> {
        let rulebook = self.world.rulebook.clone();
        if rulebook.filter.is_unreadable() {
            return Err(TargetError::Filter);
        }
        let surroundings = Surroundings {
            app: self.admitted.app(),
            namespace: self.admitted.namespace(),
            catalog: &self.world.catalog,
            tracking: &rulebook.tracking,
            excludes: &|kind| rulebook.excludes(kind),
        };
        let inputs = manifests
            .iter()
            .map(|manifest| Input { json: &manifest.json, origin: manifest.origin.clone() });
        let desired = Arc::new(Desired::new(inputs, &surroundings)?);
        Ok(Target {
            versions,
            desired,
            source_types: Vec::new(),
            content: None,
            namespace: self.admitted.namespace().into(),
            rulebook,
        })
    }
}
