//! Charts in Helm's HTTP repositories.

use std::io::Read;
use std::sync::Arc;

use bulkhead_policy::RepoUrl;
use ureq::http::StatusCode;
use url::Url;

use super::Asker;
use super::archive::Archive;
use super::client::{Call, Client, follow, text_of};
use super::index::{Charts, MAX_INDEX_BYTES, Release};
use super::memo::Kept;
use crate::remote::{Access, Identity, Remote, web_url};
use crate::snapshot::Snapshot;
use crate::version::Range;
use crate::{FetchError, Freshness, RepoProblem, Revision, SourceError};

struct Index {
    charts: Charts,
    /// The header that asks whether the file is still the same.
    condition: Option<(&'static str, String)>,
}

impl Kept for Index {
    fn memory(&self) -> usize {
        self.charts.weight
    }

    fn has_moved(&self, before: &Self) -> bool {
        self.charts != before.charts
    }
}

impl Index {
    fn download(client: &Client, before: Option<Arc<Self>>) -> Result<Arc<Self>, FetchError> {
        let mut headers = vec![("accept-encoding", "gzip")];
        let condition = before.as_ref().and_then(|it| it.condition.as_ref());
        headers.extend(condition.map(|(name, value)| (*name, &**value)));
        let (url, login) = (follow(&folder(&client.remote), "index.yaml")?, client.login());
        let response =
            client.send(&Call { headers: &headers, ..Call::get(url, login.as_deref()) })?;
        if let Some(before) = before.filter(|_| response.status() == StatusCode::NOT_MODIFIED) {
            return Ok(before);
        }
        // A date has whole seconds, so it vouches only for a file that is older than the reply.
        let modified = text_of(&response, "last-modified");
        let modified = modified.filter(|&time| Some(time) != text_of(&response, "date"));
        let condition = text_of(&response, "etag").map(|tag| ("if-none-match", tag.to_owned()));
        let condition = condition.or(modified.map(|time| ("if-modified-since", time.to_owned())));
        let is_compressed = text_of(&response, "content-encoding") == Some("gzip");
        let charts = client.read(response, MAX_INDEX_BYTES, |body| {
            let body: Box<dyn Read> = if is_compressed {
                Box::new(flate2::read::GzDecoder::new(body))
            } else {
                Box::new(body)
            };
            Charts::read(body, || client.check_time())
        })?;
        Ok(Arc::new(Self { charts, condition }))
    }

    fn find(&self, chart: &str, version: &str) -> Result<Release, RepoProblem> {
        let releases = self.charts.releases.get(chart);
        let releases = releases.ok_or_else(|| RepoProblem::UnknownChart(chart.to_owned()))?;
        let versions = || releases.iter().map(|release| (&*release.version, release));
        let exact = releases.iter().find(|release| *release.version == *version);
        let found = exact.or_else(|| Range::parse(version)?.highest(versions())).cloned();
        found.ok_or_else(|| RepoProblem::unknown_version(version, versions().map(|it| it.0)))
    }
}

/// The repository's URL, as a base for relative ones.
fn folder(remote: &Remote) -> Url {
    let mut url = web_url(&remote.url);
    url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
    url
}

impl Asker<'_> {
    /// The chart's version that is named so, or else the highest in that range, and its files.
    pub async fn open_listed_chart(
        self,
        chart: &str,
        version: &str,
        logs_in_for: impl Fn(&Url) -> bool,
        freshness: Freshness,
    ) -> Result<(Revision, Snapshot), SourceError> {
        let find = async |freshness| {
            Ok::<_, SourceError>(
                self.recall("", freshness, Index::download).await?.find(chart, version),
            )
        };
        let release = match find(freshness).await? {
            Err(_) if freshness == Freshness::Cached => find(Freshness::after_a_miss()).await?,
            found => found,
        };
        let Release { version, url, digest } = release.map_err(|it| self.remote.error(it))?;
        let revision = Revision::new(version.into());
        if url.starts_with("oci://") {
            return Ok((revision, self.open_linked(&url, freshness).await?));
        }
        let url = follow(&folder(self.remote), &url).map_err(|it| self.remote.error(it))?;
        let (subject, stranger) = (format!("{digest} {url}"), self.anonymous(&self.remote.url));
        let asker = if logs_in_for(&url) { self } else { Asker { remote: &stranger, ..self } };
        let download = move |client: &Client, _| {
            let response = client.send(&Call::get(url.clone(), client.login().as_deref()))?;
            Archive::download(client, response, Some(&*digest).filter(|it| !it.is_empty()), true)
        };
        Ok((revision, asker.recall(&subject, Freshness::Cached, download).await?.snapshot()))
    }

    /// `url`, reached as the repository is but with no credentials.
    fn anonymous(&self, url: &RepoUrl) -> Remote {
        Remote::new(url, Access { identity: Identity::default(), ..self.remote.access.clone() })
    }

    /// A chart that the index places in a registry. The repository's credentials stay behind.
    async fn open_linked(self, link: &str, freshness: Freshness) -> Result<Snapshot, SourceError> {
        let parts = link.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let parts = parts.and_then(|(url, tag)| Some((RepoUrl::parse(url).ok()?, tag)));
        let (url, tag) = parts.ok_or_else(|| self.remote.error(RepoProblem::Malformed("link")))?;
        let remote = self.anonymous(&url);
        Ok(Asker { remote: &remote, ..self }.open_artifact(tag, freshness).await?.1)
    }
}
