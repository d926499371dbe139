//! Lists of repositories, such as `sourceRepos`.

use std::error::Error;

use bulkhead_glob::Glob;
use url::Host;

use crate::fault::{Faults, split_denial};
use crate::repo_url::{canonical_path, refuse_dot_segments};
use crate::{RepoUrl, Scheme};

/// Globs for repositories, with `!` to take away.
#[derive(Debug)]
pub(crate) struct RepoList {
    allow: Vec<Pattern>,
    deny: Vec<Pattern>,
    /// The list has denials and nothing else, which means all the rest.
    allows_the_rest: bool,
}

impl RepoList {
    pub fn new(field: &str, entries: &[impl AsRef<str>], faults: &mut Faults) -> Self {
        let mut list = Self { allow: vec![], deny: vec![], allows_the_rest: !entries.is_empty() };
        for entry in entries.iter().map(AsRef::as_ref) {
            faults.refuse_deny_all(field, "deny-all-source", entry);
            let (denies, text) = split_denial(entry);
            list.allows_the_rest &= denies;
            let pattern = faults.readable(field, entry, denies, Pattern::new(text));
            if denies { &mut list.deny } else { &mut list.allow }.extend(pattern);
        }
        list
    }

    pub fn allows(&self, url: &RepoUrl) -> bool {
        self.allows_the_rest || self.allow.iter().any(|pattern| pattern.allows(url))
    }

    pub fn denies(&self, url: &RepoUrl) -> bool {
        self.deny.iter().any(|pattern| pattern.denies(url))
    }
}

/// The repositories that a restriction covers. Here it is the plain patterns that must hold for
/// every spelling, and a `!` that must not reach further than it says.
#[derive(Debug)]
pub(crate) struct Coverage {
    covered: Vec<Pattern>,
    exempt: Vec<Pattern>,
}

impl Coverage {
    pub fn new(field: &str, entries: &[impl AsRef<str>], faults: &mut Faults) -> Self {
        let mut coverage = Self { covered: vec![], exempt: vec![] };
        for entry in entries.iter().map(AsRef::as_ref) {
            let (exempts, text) = split_denial(entry);
            let pattern = faults.readable(field, entry, !exempts, Pattern::new(text));
            if exempts { &mut coverage.exempt } else { &mut coverage.covered }.extend(pattern);
        }
        coverage
    }

    pub fn contains(&self, url: &RepoUrl) -> bool {
        self.covered.iter().any(|pattern| pattern.denies(url))
            && !self.exempt.iter().any(|pattern| pattern.allows(url))
    }
}

/// A pattern, tidied as URLs are. The user is matched apart, so that it cannot pose as a host.
#[derive(Debug)]
struct Pattern {
    only_ssh: bool,
    user: Option<Glob>,
    /// The scheme, unless it is SSH, then the host and path.
    rest: Glob,
    starts_with_star: bool,
}

impl Pattern {
    fn new(text: &str) -> Result<Self, Box<dyn Error>> {
        let lower = text.trim().to_lowercase();
        let lower = if lower == "*" { "**" } else { &lower };
        let (scheme, tail) = lower.split_once("://").unwrap_or(("", lower));
        let (user, tail) = match tail.split('/').next().and_then(|head| head.rfind('@')) {
            Some(at) => (tail[..at].split(':').next(), &tail[at + 1..]),
            None => (None, tail),
        };
        let is_scp = scheme.is_empty() && user.is_some();
        let ends_host = |c| c == '/' || (is_scp && c == ':');
        let (host, path) = tail.split_once(ends_host).unwrap_or((tail, ""));
        // With no path, as in `https://**.git`, the suffix follows the host.
        let host = host.strip_suffix(".git").filter(|it| it.ends_with('*')).unwrap_or(host);
        let default_port = Scheme::from_name(scheme).unwrap_or(Scheme::Https).default_port();
        let host = canonical_host(host.strip_suffix(&format!(":{default_port}")).unwrap_or(host));
        // The path can hold further URLs, as in `{https://a/*,https://b/*}`.
        let path = canonical_path(path).replace(":/", "://");
        refuse_dot_segments(&path)?;
        let only_ssh = is_scp || scheme == "ssh";
        let prefix = if only_ssh || scheme.is_empty() { "".into() } else { format!("{scheme}://") };
        Ok(Self {
            only_ssh,
            user: user.map(Glob::new).transpose()?,
            rest: Glob::with_separator(&format!("{prefix}{host}{path}"), '/')?,
            starts_with_star: host.starts_with('*'),
        })
    }

    fn allows(&self, url: &RepoUrl) -> bool {
        let user_fits = match &self.user {
            Some(user) => user.matches(&url.user),
            None => url.user.is_empty() || self.starts_with_star,
        };
        let text = if url.shows_scheme { url.canonical() } else { &url.location };
        user_fits && self.fits_scheme(url) && self.rest.matches(text)
    }

    /// A denial holds for any user and spelling, and for any scheme if it names none.
    fn denies(&self, url: &RepoUrl) -> bool {
        let names =
            |text: &str| self.rest.matches(text) || self.rest.matches(&format!("{text}.git"));
        self.fits_scheme(url) && (names(url.canonical()) || names(&url.location))
    }

    fn fits_scheme(&self, url: &RepoUrl) -> bool {
        !self.only_ssh || url.scheme() == Scheme::Ssh
    }
}

/// Spells a host that has no wildcard as parsed URLs do, and escapes the brackets of IPv6.
fn canonical_host(authority: &str) -> String {
    let port_start = authority.rfind(':').filter(|&at| !authority[at..].contains(']'));
    let (name, port) = authority.split_at(port_start.unwrap_or(authority.len()));
    let host = Host::parse(name).ok().filter(|_| !name.contains(['*', '{']));
    let name = host.map_or(name.to_owned(), |host| host.to_string().replace('[', "\\["));
    format!("{}{port}", name.trim_end_matches('.'))
}
