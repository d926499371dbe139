//! Charts and other artifacts in OCI registries.

use std::io::Read;
use std::sync::Arc;

use serde::Deserialize;
use sha2::{Digest, Sha256};
use ureq::http::{Method, StatusCode};

use super::Asker;
use super::archive::Archive;
use super::client::{Client, text_of};
use super::memo::Kept;
use super::registry::Repository;
use crate::snapshot::Snapshot;
use crate::version::{Range, Version};
use crate::{FetchError, Freshness, RepoProblem, Revision, SourceError};

const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
const MAX_MANIFEST_BYTES: u64 = 4 << 20;
const MAX_TAGS: usize = 100_000;
const MAX_TAG_BYTES: usize = 128;

/// The tags of a repository. Helm writes the `+` of a version as `_`; here it is `+` again.
struct Tags(Vec<Box<str>>);

/// What a tag or digest names, if anything.
#[derive(PartialEq)]
struct Named(Option<Artifact>);

#[derive(Clone, PartialEq)]
struct Artifact {
    digest: String,
    layer: Layer,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
}

impl Kept for Tags {
    fn memory(&self) -> usize {
        self.0.iter().map(|tag| tag.len() + 32).sum()
    }

    fn has_moved(&self, before: &Self) -> bool {
        self.0 != before.0
    }
}

impl Kept for Named {
    fn memory(&self) -> usize {
        self.0.as_ref().map_or(0, |it| it.layer.media_type.len() + 256)
    }

    fn has_moved(&self, before: &Self) -> bool {
        self != before
    }
}

impl Tags {
    fn list(client: &Client, repository: &Repository) -> Result<Self, FetchError> {
        #[derive(Deserialize)]
        struct Page {
            tags: Option<Vec<String>>,
        }
        let (mut tags, mut next) = (Vec::new(), Some("tags/list".to_owned()));
        while let Some(link) = next {
            let response = repository.ask(client, Method::GET, &link)?;
            let links = text_of(&response, "link").unwrap_or_default().split(',');
            let link = links.filter(|link| link.contains("next")).find_map(|it| it.split_once('>'));
            let query = link.and_then(|(link, _)| link.split_once('?'));
            next = query.map(|(_, query)| format!("tags/list?{query}"));
            let page = client.json::<Page>(response, "list of tags")?.tags.unwrap_or_default();
            let page = page.iter().filter(|tag| is_tag(tag));
            tags.extend(page.map(|tag| tag.replace('_', "+").into()));
            if tags.len() > MAX_TAGS {
                return Err(FetchError::TooManyRefs(MAX_TAGS));
            }
        }
        Ok(Self(tags))
    }
}

impl Named {
    fn look_up(
        client: &Client,
        repository: &Repository,
        reference: &str,
        before: Option<Arc<Self>>,
    ) -> Result<Arc<Self>, FetchError> {
        let link = format!("manifests/{reference}");
        // Registries count a GET against their pull limits, and a HEAD not.
        if let Some(before) = before
            && let Some(known) = &before.0
        {
            let head = repository.ask(client, Method::HEAD, &link)?;
            if text_of(&head, "docker-content-digest") == Some(&known.digest) {
                return Ok(before);
            }
        }
        let response = repository.ask(client, Method::GET, &link)?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(Arc::new(Self(None)));
        }
        let artifact =
            client.read(response, MAX_MANIFEST_BYTES, |body| Ok(Artifact::read(body)?))?;
        if is_digest(reference) && artifact.digest != reference {
            return Err(RepoProblem::Digest.into());
        }
        Ok(Arc::new(Self(Some(artifact))))
    }
}

impl Artifact {
    fn read(body: &mut dyn Read) -> Result<Self, RepoProblem> {
        #[derive(Deserialize)]
        struct Manifest {
            layers: Vec<Layer>,
        }
        const MALFORMED: RepoProblem = RepoProblem::Malformed("manifest");
        let mut bytes = Vec::new();
        body.read_to_end(&mut bytes).map_err(|_| MALFORMED)?;
        let Manifest { mut layers } = serde_json::from_slice(&bytes).map_err(|_| MALFORMED)?;
        let is_chart = layers.iter().any(|layer| layer.media_type == CHART_LAYER);
        layers.retain(|Layer { media_type, .. }| match is_chart {
            true => media_type == CHART_LAYER,
            false => ["tar", "tar+gzip", "tar.gzip"].iter().any(|end| media_type.ends_with(end)),
        });
        let [layer] = <[_; 1]>::try_from(layers).map_err(|all| RepoProblem::Layers(all.len()))?;
        let digest = format!("sha256:{:x}", Sha256::digest(&bytes));
        is_digest(&layer.digest).then_some(Self { digest, layer }).ok_or(MALFORMED)
    }
}

fn is_digest(text: &str) -> bool {
    let hex = text.strip_prefix("sha256:").unwrap_or_default();
    hex.len() == 64 && hex.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_tag(text: &str) -> bool {
    text.len() <= MAX_TAG_BYTES
        && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

impl Asker<'_> {
    /// The digest that a tag, a range or a digest means, and the artifact's files.
    pub async fn open_artifact(
        self,
        revision: &str,
        freshness: Freshness,
    ) -> Result<(Revision, Snapshot), SourceError> {
        let repository = Repository::of(self.remote, None)?;
        let range = Range::parse_unless_version(revision);
        let (_, artifact) = self.locate(&repository, revision, range, freshness).await?;
        let snapshot = self.pull(&repository, artifact.layer).await?;
        Ok((Revision::new(artifact.digest), snapshot))
    }

    /// The chart's version that is named so, or else the highest in that range, and its files.
    pub async fn open_pushed_chart(
        self,
        chart: &str,
        version: &str,
        freshness: Freshness,
    ) -> Result<(Revision, Snapshot), SourceError> {
        let repository = Repository::of(self.remote, Some(chart))?;
        let range = Range::parse(version);
        let (version, artifact) = self.locate(&repository, version, range, freshness).await?;
        Ok((Revision::new(version), self.pull(&repository, artifact.layer).await?))
    }

    async fn locate(
        self,
        repository: &Repository,
        revision: &str,
        range: Option<Range>,
        freshness: Freshness,
    ) -> Result<(String, Artifact), SourceError> {
        if (range.is_none() || Version::parse(revision).is_some())
            && let Some(artifact) = self.named(repository, revision, freshness).await?
        {
            return Ok((revision.to_owned(), artifact));
        }
        let list = async |freshness| {
            let own = repository.clone();
            let ask = move |client: &Client, _| Tags::list(client, &own).map(Arc::new);
            let tags = self.recall(repository.base.as_str(), freshness, ask).await?;
            let versions = tags.0.iter().map(|tag| (&**tag, tag.to_string()));
            Ok::<_, SourceError>((range.as_ref().and_then(|range| range.highest(versions)), tags))
        };
        let (highest, tags) = match list(freshness).await? {
            (None, _) if freshness == Freshness::Cached => list(Freshness::after_a_miss()).await?,
            found => found,
        };
        if let Some(version) = highest
            && let Some(artifact) = self.named(repository, &version, freshness).await?
        {
            return Ok((version, artifact));
        }
        Err(self
            .remote
            .error(RepoProblem::unknown_version(revision, tags.0.iter().map(|it| &**it))))
    }

    async fn named(
        self,
        repository: &Repository,
        name: &str,
        freshness: Freshness,
    ) -> Result<Option<Artifact>, SourceError> {
        let reference = name.replace('+', "_");
        if !is_tag(&reference) && !is_digest(&reference) {
            let problem = "it must be a tag, a range of versions or a `sha256:` digest";
            return Err(SourceError::invalid("targetRevision", problem));
        }
        let subject = |reference: &str| format!("{}{reference}", repository.base);
        let look_up = async |freshness| {
            let (repository, own) = (repository.clone(), reference.clone());
            let ask =
                move |client: &Client, before| Named::look_up(client, &repository, &own, before);
            Ok::<_, SourceError>(self.recall(&subject(&reference), freshness, ask).await?.0.clone())
        };
        let freshness = if is_digest(&reference) { Freshness::Cached } else { freshness };
        let found = match look_up(freshness).await? {
            None if freshness == Freshness::Cached => look_up(Freshness::after_a_miss()).await?,
            found => found,
        };
        // The render will ask for the digest.
        if let Some(artifact) = found.clone() {
            let subject = subject(&artifact.digest);
            let known = |_: &Client, _| Ok(Arc::new(Named(Some(artifact))));
            self.recall(&subject, Freshness::Cached, known).await?;
        }
        Ok(found)
    }

    async fn pull(self, repository: &Repository, layer: Layer) -> Result<Snapshot, SourceError> {
        let (is_chart, link) = (layer.media_type == CHART_LAYER, format!("blobs/{}", layer.digest));
        let (subject, repository) =
            (format!("{is_chart} {}{link}", repository.base), repository.clone());
        let download = move |client: &Client, _| {
            let response = repository.ask(client, Method::GET, &link)?;
            Archive::download(client, response, Some(&layer.digest), is_chart)
        };
        Ok(self.recall(&subject, Freshness::Cached, download).await?.snapshot())
    }
}
