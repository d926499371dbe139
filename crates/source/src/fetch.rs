//! The one way to files from elsewhere: checks the project, picks the credential, and fetches.

use std::sync::Arc;

use bulkhead_api::Settings;
use bulkhead_policy::{Admitted, AdmittedSource, RepoUrl, Scheme, SignatureDemand};
use parking_lot::{Mutex, RwLock};
use tokio::sync::broadcast;
use url::{Position, Url};

use crate::credentials::{Claim, Grant, Grants, Purpose};
use crate::git::Errand;
use crate::limits::Limits;
use crate::remote::{Remote, web_url};
use crate::scratch::Scratch;
use crate::snapshot::Snapshot;
use crate::{
    Credentials, FetchError, Freshness, RepoKey, RepoProblem, Revision, SourceError, Sources,
    blocking, git, web,
};

/// What to open.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wanted<'a> {
    pub url: &'a RepoUrl,
    /// A chart in the Helm repository or registry at `url`. Its snapshot has `Chart.yaml` at the
    /// root. Without one, `url` is a Git repository or an OCI artifact.
    pub chart: Option<&'a str>,
    /// A name, a version, a range of versions, or a [`Revision`] from an earlier call.
    pub revision: &'a str,
    /// What the names of Git tags start with, before the version that a range is matched against.
    pub tag_prefix: &'a str,
    /// Log in for a chart's archive even if the index places it on another host.
    pub pass_credentials: bool,
}

impl<'a> Wanted<'a> {
    pub fn new(url: &'a RepoUrl, chart: Option<&'a str>, revision: &'a str) -> Self {
        Self { url, chart, revision, tag_prefix: "", pass_credentials: false }
    }

    /// A source of an app, at its `targetRevision` or at what that was resolved to.
    pub fn of(source: &'a AdmittedSource, resolved: Option<&'a Revision>) -> Self {
        let (spec, url) = (source.spec(), source.url());
        // Argo CD takes an `oci://` URL for the whole name, and many apps repeat its end as `chart`.
        let is_repeated = spec.repo_url.starts_with("oci://")
            && url.canonical().rsplit('/').next() == Some(&spec.chart);
        Self {
            url,
            chart: Some(&*spec.chart).filter(|chart| !chart.is_empty() && !is_repeated),
            revision: resolved.map_or(&spec.target_revision, Revision::as_str),
            tag_prefix: if resolved.is_some() { "" } else { &spec.tag_prefix },
            pass_credentials: spec.helm.as_ref().is_some_and(|helm| helm.pass_credentials),
        }
    }

    fn is_git(&self) -> bool {
        self.chart.is_none() && self.url.scheme() != Scheme::Oci
    }

    fn revision_or(&self, default: &'a str) -> &'a str {
        Some(self.revision.trim()).filter(|revision| !revision.is_empty()).unwrap_or(default)
    }
}

/// Fetches for all apps of a process. Clones share their caches.
#[derive(Clone)]
pub(crate) struct Fetcher {
    limits: Arc<RwLock<Limits>>,
    grants: Arc<Mutex<Grants>>,
    pub git: Arc<git::Shared>,
    web: Arc<web::Shared>,
    changes: broadcast::Sender<RepoKey>,
}

impl Sources {
    /// Uses these credentials from now on. [`Self::changes`] tells of each repository that some
    /// app now reaches differently, and what was fetched with withdrawn credentials is deleted.
    pub fn set_credentials(&self, credentials: Credentials) {
        let Fetcher { grants, git, web, changes, .. } = &self.fetcher;
        git.trust(&credentials.signing_keys);
        let scoped = credentials.project_repositories();
        let changed = grants.lock().replace(credentials);
        if **self.project_repositories.borrow() != scoped {
            self.project_repositories.send_replace(scoped.into());
        }
        git.forget(|remote| changed.withdrawn.contains(remote));
        web.forget(|remote| changed.withdrawn.contains(remote));
        for key in changed.affected {
            let _ = changes.send(key);
        }
    }

    /// Says that the Git repository at `url` may have been pushed to, and returns at once. If apps
    /// use it, by whatever scheme and port, it is fetched, and [`Self::changes`] tells if it moved.
    pub fn hint(&self, url: &RepoUrl) {
        self.fetcher.hint(url);
    }
}

impl Fetcher {
    pub fn new(scratch: Arc<Scratch>, limits: Arc<RwLock<Limits>>) -> Self {
        let changes = broadcast::Sender::new(1024);
        Self {
            limits,
            grants: Arc::new(Mutex::new(Grants::new())),
            git: Arc::new(git::Shared::new(scratch.clone(), changes.clone())),
            web: Arc::new(web::Shared::new(scratch, changes.clone())),
            changes,
        }
    }

    pub fn configure(&self, settings: &Settings) {
        self.git.set_search_path(settings.get("bulkhead.git.searchPath"));
    }

    pub fn changes(&self) -> broadcast::Receiver<RepoKey> {
        self.changes.subscribe()
    }

    /// What `wanted` means now, and its files. It succeeds only if the app's project allows the
    /// repository and the app's own credentials open it, whatever the cache holds.
    ///
    /// Read the snapshot on a blocking thread only: a path into a submodule waits for its fetch.
    pub async fn open(
        &self,
        admitted: &Admitted,
        wanted: Wanted<'_>,
        freshness: Freshness,
    ) -> Result<(Revision, Snapshot), SourceError> {
        let grant = self.grant(admitted, wanted)?;
        let web = self.web_asker(admitted.project().name(), &grant.remote);
        // Boxed, so that the future of every app does not have the size of the largest of these.
        let opened = match (wanted.url.scheme(), wanted.chart) {
            (Scheme::Oci, None) => {
                Box::pin(web.open_artifact(wanted.revision_or("latest"), freshness)).await
            }
            (Scheme::Oci, Some(chart)) => {
                Box::pin(web.open_pushed_chart(chart, wanted.revision_or("*"), freshness)).await
            }
            (Scheme::Https | Scheme::Http, Some(chart)) => {
                let version = wanted.revision_or("*");
                let logs_in = |archive: &Url| logs_in_for(archive, admitted, wanted, &grant);
                Box::pin(web.open_listed_chart(chart, version, logs_in, freshness)).await
            }
            (_, Some(_)) => {
                Err(SourceError::invalid("chart", "a chart in Git is named by `path` instead"))
            }
            (_, None) => {
                let demands = admitted.signature_demands(wanted.url);
                Box::pin(self.open_git(admitted, &grant.remote, wanted, &demands, freshness)).await
            }
        };
        opened.map_err(|error| name_the_secret(error, &grant))
    }

    /// The file at a URL that the project allows. No credential is sent, since the tenant chooses
    /// the path and gets to see the reply.
    pub async fn file(
        &self,
        admitted: &Admitted,
        url: &RepoUrl,
        query: Option<&str>,
        freshness: Freshness,
    ) -> Result<Arc<[u8]>, SourceError> {
        let mut access =
            self.grant(admitted, Wanted::new(url, Some(""), ""))?.remote.access.clone();
        access.identity = Default::default();
        let remote = Remote::new(url, access);
        self.web_asker(admitted.project().name(), &remote).download_file(query, freshness).await
    }

    /// The parent's commit pins that of a submodule, so its signature covers both.
    pub async fn open_submodule(
        &self,
        admitted: &Admitted,
        wanted: Wanted<'_>,
    ) -> Result<Snapshot, SourceError> {
        let grant = self.grant(admitted, wanted)?;
        let opened = self.open_git(admitted, &grant.remote, wanted, &[], Freshness::Cached).await;
        Ok(opened.map_err(|error| name_the_secret(error, &grant))?.1)
    }

    async fn open_git(
        &self,
        admitted: &Admitted,
        remote: &Remote,
        wanted: Wanted<'_>,
        demands: &[SignatureDemand],
        freshness: Freshness,
    ) -> Result<(Revision, Snapshot), SourceError> {
        let git = self.git_asker(admitted.project().name());
        let located = git.locate(remote, wanted, freshness).await?;
        git.verify(&located, demands).await?;
        let errand = || Errand {
            fetcher: self.clone(),
            admitted: admitted.clone(),
            remote: remote.clone(),
            runtime: tokio::runtime::Handle::current(),
        };
        let (revision, mut snapshot) = located.open();
        if remote.access.lfs {
            snapshot = errand().with_large_files(snapshot);
        }
        if located.lists_submodules() {
            let errand = errand();
            snapshot = blocking(move || errand.with_submodules(snapshot)).await?;
        }
        Ok((revision, snapshot))
    }

    /// After [`SourceError::Damaged`]: has the next [`Self::open`] fetch `wanted` anew.
    pub fn replace_damaged(&self, admitted: &Admitted, wanted: Wanted<'_>) {
        if let Ok(Grant { remote, .. }) = self.grant(admitted, wanted) {
            if wanted.is_git() {
                self.git.replace_damaged(&remote);
            }
            self.web.forget_lost_files();
        }
    }

    /// The repository that a chart's dependency calls `@name` or `alias:name`: the one whose
    /// Secret has that `name` and serves the app.
    pub fn repository_named(&self, admitted: &Admitted, name: &str) -> Option<RepoUrl> {
        let (namespace, project) = (&admitted.app().namespace, admitted.project().name());
        self.grants.lock().credentials.named(namespace, project, name)
    }

    fn grant(&self, admitted: &Admitted, wanted: Wanted<'_>) -> Result<Grant, SourceError> {
        let (url, project) = (wanted.url, admitted.project().name().to_owned());
        let error = |cause| SourceError::Fetch { url: url.to_string(), cause };
        let is_denied = |chart| admitted.project().denies_chart(url, chart);
        if !admitted.permits_repo(url) || wanted.chart.is_some_and(is_denied) {
            return Err(error(FetchError::NotPermitted(project)));
        }
        let is_source = || admitted.sources().iter().any(|source| source.url() == url);
        let purpose = match url.scheme() {
            _ if wanted.is_git() => Purpose::Git,
            Scheme::Oci if !is_source() => Purpose::RegistryDependency,
            _ => Purpose::Download,
        };
        let namespace = admitted.app().namespace.to_string();
        let claim = Claim { namespace, project, url: url.clone(), purpose };
        self.grants.lock().get(&claim, admitted).map_err(|problem| error(problem.into()))
    }

    pub fn git_asker<'a>(&'a self, tenant: &'a str) -> git::Asker<'a> {
        git::Asker { fetcher: self, tenant, limits: *self.limits.read() }
    }

    pub fn web_asker<'a>(&'a self, tenant: &'a str, remote: &'a Remote) -> web::Asker<'a> {
        web::Asker { shared: &self.web, tenant, limits: *self.limits.read(), remote }
    }
}

/// Whether a Helm repository's credentials go to the place where its index has a chart.
fn logs_in_for(archive: &Url, admitted: &Admitted, wanted: Wanted, grant: &Grant) -> bool {
    let is_same_server = archive.origin() == web_url(wanted.url).origin();
    if !grant.is_lent {
        return is_same_server || wanted.pass_credentials;
    }
    let is_within_reach = |archive: RepoUrl| {
        let below = archive.canonical().strip_prefix(wanted.url.canonical());
        below.is_some_and(|rest| rest.starts_with('/')) || admitted.permits_repo(&archive)
    };
    is_same_server && RepoUrl::parse(&archive[..Position::AfterPath]).is_ok_and(is_within_reach)
}

/// A cached failure is shared by all with equal credentials, each from a Secret of its own.
fn name_the_secret(error: SourceError, grant: &Grant) -> SourceError {
    match (error, &grant.secret) {
        (SourceError::Fetch { url, cause: FetchError::NoAccess }, Some(secret)) => {
            SourceError::Fetch { url, cause: RepoProblem::Refused(secret.to_string()).into() }
        }
        (error, _) => error,
    }
}
