//! Which credentials an app may use for a repository. Nothing here does I/O.

mod grants;
mod secret;

use std::collections::BTreeMap;
use std::sync::Arc;

use bulkhead_api::StringMap;
use bulkhead_policy::{RepoUrl, Scheme};

pub(crate) use self::grants::Grants;
pub use self::secret::RepoSecret;
use self::secret::{Entry, Terms};
use crate::RepoProblem;
use crate::remote::{Access, Identity, Login, Remote, Route, web_url};

/// What an administrator trusts, from the ConfigMaps of the control namespace.
#[derive(Clone, Debug, Default)]
pub struct Trust {
    /// The key `ssh_known_hosts` of `argocd-ssh-known-hosts-cm`.
    pub known_hosts: String,
    /// `argocd-tls-certs-cm`: the PEM certificates of authorities, by host name.
    pub authorities: StringMap,
    /// `argocd-gpg-keys-cm`: armoured public keys, by id.
    pub signing_keys: StringMap,
}

/// All repository Secrets and trusted keys at one moment.
#[derive(Default)]
pub struct Credentials {
    control_namespace: String,
    /// By namespace, and within one in the order of the Secrets' names.
    entries: BTreeMap<String, Vec<Entry>>,
    known_hosts: Arc<str>,
    authorities: Arc<StringMap>,
    pub(crate) signing_keys: Arc<StringMap>,
    problems: Vec<String>,
}

/// Who asks for which repository.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Claim {
    pub namespace: String,
    pub project: String,
    pub url: RepoUrl,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    Git,
    Download,
    /// As in Argo CD, a registry's `repository` Secret also serves dependencies below its URL.
    RegistryDependency,
}

/// The answer to a [`Claim`].
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Grant {
    pub remote: Remote,
    /// The Secret that the identity is from.
    pub secret: Option<Arc<str>>,
    /// It is an administrator's template, used for a tenant. The tenant may be the author of what
    /// the repository says, and the identity may open more than its project allows.
    pub is_lent: bool,
}

impl Credentials {
    /// Reads the Secrets. A faulty one fails the apps that would use it, and no others.
    pub fn new(control_namespace: &str, secrets: &[RepoSecret], trust: Trust) -> Self {
        let mut secrets: Vec<_> = secrets.iter().collect();
        secrets.sort_by_key(|secret| &secret.name);
        let (mut entries, mut problems) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for secret @ RepoSecret { namespace, name, .. } in secrets {
            match Entry::read(secret, namespace == control_namespace) {
                Ok(entry) => entries.entry(namespace.clone()).or_default().push(entry),
                Err(error) => problems.push(format!("`url` of Secret {namespace}/{name}: {error}")),
            }
        }
        let tidy = |(host, pem): (&String, &String)| (host.to_lowercase(), tidy_lines(pem));
        Self {
            control_namespace: control_namespace.to_owned(),
            entries,
            known_hosts: tidy_lines(&trust.known_hosts).into(),
            authorities: Arc::new(trust.authorities.iter().map(tidy).collect()),
            signing_keys: Arc::new(trust.signing_keys),
            problems,
        }
    }

    /// The Secrets that serve no app because their `url` cannot be read.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// Each project-scoped repository of the control namespace, with its project's name.
    pub fn project_repositories(&self) -> Vec<(String, RepoUrl)> {
        let entries = self.entries.get(&self.control_namespace).into_iter().flatten();
        let scoped = entries.filter(|entry| !entry.is_template && !entry.project.is_empty());
        scoped.map(|entry| (entry.project.clone(), entry.url.clone())).collect()
    }

    /// The URL of the repository with this `name`, for an app in `namespace` and `project`.
    pub(crate) fn named(&self, namespace: &str, project: &str, name: &str) -> Option<RepoUrl> {
        let namespaces = [namespace, &self.control_namespace].into_iter();
        let mut entries = namespaces.flat_map(|namespace| self.serving(namespace, project));
        let found = entries.find(|entry| !entry.is_template && entry.alias == name);
        found.filter(|_| !name.is_empty()).map(|entry| entry.url.clone())
    }

    pub(crate) fn grant(&self, claim: &Claim) -> Result<Grant, RepoProblem> {
        let central = self.matching(&self.control_namespace, claim)?;
        let own = self.matching(&claim.namespace, claim)?;
        let mut all = own.iter().chain(&central);
        let lfs = all.clone().any(|(_, terms)| terms.lfs);
        let holder = all.find(|(_, terms)| terms.identity != Identity::default());
        let mut secret = holder.map(|(entry, _)| entry.secret.clone());
        let has_own = own.iter().any(|(_, terms)| terms.identity != Identity::default());
        let mut is_lent = !has_own && holder.is_some_and(|(entry, _)| entry.is_template);
        let mut identity = holder.map(|(_, terms)| terms.identity.clone()).unwrap_or_default();
        // A user alone in the URL is often only decoration, as in Azure DevOps's clone URLs.
        if let Some((login, has_password)) = Login::in_url(&claim.url)
            && (has_password || identity.login.is_none())
        {
            (identity.login, secret) = (Some(login), None);
            is_lent &= identity.certificate.is_some();
        }
        let route = central.iter().fold(Route::default(), |it, (_, terms)| it.or(&terms.route));
        let is_ssh = claim.url.scheme() == Scheme::Ssh;
        if is_ssh && identity.ssh_key.is_none() {
            return Err(RepoProblem::NoSshKey);
        }
        // Git talks to one host, so its copies need not depend on what is said about others.
        let authorities = match claim.purpose {
            Purpose::Git => {
                let own =
                    self.authorities.get_key_value(web_url(&claim.url).host_str().unwrap_or(""));
                Arc::new(own.into_iter().map(|(host, pem)| (host.clone(), pem.clone())).collect())
            }
            _ => self.authorities.clone(),
        };
        let known_hosts = is_ssh.then(|| self.known_hosts.clone());
        let access = Access { identity, route, known_hosts, authorities, lfs };
        Ok(Grant { remote: Remote::new(&claim.url, access), secret, is_lent })
    }

    /// The project's own entries, then those for every project.
    fn serving(&self, namespace: &str, project: &str) -> Vec<&Entry> {
        let entries = self.entries.get(namespace).into_iter().flatten();
        let mut entries: Vec<_> =
            entries.filter(|it| it.project.is_empty() || it.project == project).collect();
        entries.sort_by_key(|entry| entry.project.is_empty());
        entries
    }

    /// The repository's own Secret and, unless that holds credentials, the closest template.
    fn matching(
        &self,
        namespace: &str,
        claim: &Claim,
    ) -> Result<Vec<(&Entry, &Terms)>, RepoProblem> {
        let (entries, mut found) = (self.serving(namespace, &claim.project), Vec::new());
        for is_template in [false, true] {
            let takes_in_more = is_template || claim.purpose == Purpose::RegistryDependency;
            let distance = |entry: &Entry| {
                let rest = claim.url.canonical().strip_prefix(entry.url.canonical())?;
                (rest.is_empty() || (takes_in_more && rest.starts_with('/'))).then_some(rest.len())
            };
            let of_kind = entries.iter().filter(|entry| entry.is_template == is_template);
            let fitting = of_kind.filter_map(|entry| Some((distance(entry)?, *entry)));
            let Some((_, entry)) = fitting.min_by_key(|(distance, _)| *distance) else { continue };
            let terms = entry.terms.as_ref().map_err(|fault| RepoProblem::Secret {
                secret: entry.secret.to_string(),
                fault: fault.clone(),
            })?;
            found.push((entry, terms));
            if terms.identity != Identity::default() {
                break;
            }
        }
        Ok(found)
    }
}

/// OpenSSH reads a key only if it has Unix line ends, also after its last line.
fn tidy_lines(text: &str) -> String {
    text.trim_start_matches('\u{feff}')
        .trim()
        .lines()
        .flat_map(|line| [line.trim(), "\n"])
        .collect()
}

#[cfg(test)]
mod tests;
