//! Where a source's files are.

use std::fmt;
use std::sync::Arc;

use bulkhead_policy::RepoUrl;

/// Names a repository, however its URL is spelled.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RepoKey(Arc<str>);

impl RepoKey {
    /// The key of the repository at `url`.
    pub fn of(url: &RepoUrl) -> Self {
        Self(url.canonical().into())
    }
}

impl fmt::Display for RepoKey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// What a `targetRevision` meant at one moment: for Git, a commit's full id.
///
/// It is a name and no authority: a render looks it up in the app's own repository.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Revision(Box<str>);

impl Revision {
    pub(crate) fn new(name: String) -> Self {
        Self(name.into())
    }

    /// The text for `status.sync.revision`.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// A repository and all that a fetch presents to it. Only equal remotes share a copy or an answer,
/// so whatever grants access belongs in here.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Remote {
    pub key: RepoKey,
    /// Holds no credentials, so it may be shown and put on a command line.
    pub url: String,
    /// The URL with its user and password, if it has any.
    pub login_url: Option<String>,
}

impl Remote {
    pub fn at(repo: &RepoUrl) -> Self {
        let url = repo.to_string();
        let login = repo.fetch_url().split_once('@').filter(|_| repo.fetch_url() != url);
        // A token may stand alone before the `@`. Git would ask for a password, so give it none.
        let login_url = login.map(|(start, rest)| {
            let has_password = start.matches(':').count() > 1;
            format!("{start}{}@{rest}", if has_password { "" } else { ":" })
        });
        Self { key: RepoKey::of(repo), url, login_url }
    }
}
