//! Repository URLs, parsed once so that the URL which is matched is the URL which is fetched.

use std::fmt;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

const MAX_URL_BYTES: usize = 2048;

/// How a repository is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scheme {
    /// `https://`.
    Https,
    /// `http://`.
    Http,
    /// `ssh://` or `user@host:path`.
    Ssh,
    /// `git://`.
    Git,
    /// `oci://`, or no scheme, as Helm registries are written.
    Oci,
}

impl Scheme {
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        [Self::Https, Self::Http, Self::Ssh, Self::Git, Self::Oci]
            .into_iter()
            .find(|scheme| scheme.name().eq_ignore_ascii_case(name))
    }

    /// The scheme as it stands in a URL.
    pub fn name(self) -> &'static str {
        match self {
            Self::Https => "https",
            Self::Http => "http",
            Self::Ssh => "ssh",
            Self::Git => "git",
            Self::Oci => "oci",
        }
    }

    pub(crate) fn default_port(self) -> u16 {
        match self {
            Self::Https | Self::Oci => 443,
            Self::Http => 80,
            Self::Ssh => 22,
            Self::Git => 9418,
        }
    }
}

/// Why a text is not a repository's URL. It never quotes the text, which can hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RepoUrlError {
    /// A local path, `file://`, or a transport that runs a program.
    #[error("write an https, http, ssh, git or oci URL; local paths and other schemes are refused")]
    Scheme,
    /// It is too long.
    #[error("it is longer than {MAX_URL_BYTES} bytes")]
    TooLong,
    /// Servers differ in what they make of this character.
    #[error("remove the {0:?} from it")]
    Character(char),
    /// A `.` or `..` that only the server would resolve.
    #[error("write its path without `.` and `..`")]
    DotSegment,
    /// A program could take a part of it for an option.
    #[error("its user, host and path may not start with `-`")]
    Dash,
    /// It is malformed.
    #[error(transparent)]
    Malformed(#[from] url::ParseError),
}

/// The URL of a remote repository. `Display` and `Debug` leave out credentials.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RepoUrl {
    fetch: String,
    canonical: String,
    scheme: Scheme,
    /// Whether patterns see `scheme://`. As in Argo CD, they do not for SSH.
    pub(crate) shows_scheme: bool,
    /// In lower case, or empty.
    pub(crate) user: String,
    /// The canonical form without its scheme.
    pub(crate) location: String,
}

impl RepoUrl {
    /// Reads `scheme://[user@]host[:port]/path`, `user@host:path` or a registry's `host/path`.
    pub fn parse(text: &str) -> Result<Self, RepoUrlError> {
        let text = text.trim();
        if text.len() > MAX_URL_BYTES {
            return Err(RepoUrlError::TooLong);
        }
        refuse_characters(text, "#?\\")?;
        if let Some((name, _)) = text.split_once("://") {
            let scheme = Scheme::from_name(name).ok_or(RepoUrlError::Scheme)?;
            return Self::from_url(scheme, text);
        }
        let (head, _) = text.split_once('/').unwrap_or((text, ""));
        if head.contains('@') {
            return Self::from_scp(text);
        }
        let names_a_host = head.contains(['.', ':']) && !head.starts_with(['.', '~']);
        let url = names_a_host.then(|| Self::from_url(Scheme::Oci, &format!("oci://{text}")));
        match url {
            None | Some(Err(RepoUrlError::Malformed(_))) => Err(RepoUrlError::Scheme),
            Some(url) => Ok(Self { shows_scheme: false, ..url? }),
        }
    }

    fn from_url(scheme: Scheme, text: &str) -> Result<Self, RepoUrlError> {
        let mut url = Url::parse(text)?;
        // The URL standard tidies the host of web URLs only.
        let host = Host::parse(url.host_str().unwrap_or_default())?.to_string();
        url.set_host(Some(&host))?;
        let user = percent_decode_str(url.username()).decode_utf8_lossy().to_lowercase();
        if host.starts_with('-') || (scheme == Scheme::Ssh && user.starts_with('-')) {
            return Err(RepoUrlError::Dash);
        }
        // Git decodes these URLs before it looks for the host, and hands the user to `ssh`.
        if matches!(scheme, Scheme::Ssh | Scheme::Git) {
            let password = percent_decode_str(url.password().unwrap_or_default());
            refuse_characters(&format!("{user}{}", password.decode_utf8_lossy()), "/[]:'\"`$ ")?;
        }
        let port = url.port().filter(|&port| port != scheme.default_port());
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        let path = canonical_path(url.path());
        refuse_characters(&path, "#?\\;%")?;
        refuse_dot_segments(&path)?;
        let location = format!("{}{port}{path}", host.trim_end_matches('.'));
        let canonical = format!("{}://{location}", scheme.name());
        let shows_scheme = scheme != Scheme::Ssh;
        Ok(Self { fetch: url.into(), canonical, scheme, shows_scheme, user, location })
    }

    /// The path of this form is relative to the user's home, so it is fetched as it was written.
    fn from_scp(text: &str) -> Result<Self, RepoUrlError> {
        let (login, path) = text.split_once(':').ok_or(RepoUrlError::Scheme)?;
        if !login.contains('@') || login.contains('/') {
            return Err(RepoUrlError::Scheme);
        }
        if path.starts_with('-') {
            return Err(RepoUrlError::Dash);
        }
        refuse_characters(login, "% ")?;
        refuse_characters(text, "[]")?;
        refuse_dot_segments(&canonical_path(path))?;
        let url = Self::from_url(Scheme::Ssh, &format!("ssh://{login}/{path}"))?;
        Ok(Self { fetch: text.to_owned(), ..url })
    }

    /// What to hand to Git or a registry client. It keeps the path's case and any credentials, so
    /// it is the right key for a cache, and must not be shown.
    pub fn fetch_url(&self) -> &str {
        &self.fetch
    }

    /// The same for all spellings of a repository: in lower case, without user, default port,
    /// escapes or `.git`. Use it to match credentials and push notices.
    pub fn canonical(&self) -> &str {
        &self.canonical
    }

    /// How the repository is reached.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }
}

impl fmt::Display for RepoUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((scheme, rest)) = self.fetch.split_once("://") else {
            return f.write_str(&self.fetch);
        };
        let authority = rest.split('/').next().unwrap_or_default();
        let host_start = authority.rfind('@').map_or(0, |at| at + 1);
        write!(f, "{scheme}://{}", &rest[host_start..])
    }
}

impl fmt::Debug for RepoUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RepoUrl({self})")
    }
}

/// Decodes a path and drops what servers ignore. The result is empty or starts with `/`.
pub(crate) fn canonical_path(path: &str) -> String {
    let decoded = percent_decode_str(path).decode_utf8_lossy().to_lowercase();
    let segments = decoded.split('/').filter(|segment| !segment.is_empty());
    let path: String = segments.flat_map(|segment| ["/", segment]).collect();
    let path = path.strip_suffix("/.git").unwrap_or(&path).trim_end();
    path.strip_suffix(".git").unwrap_or(path).to_owned()
}

fn refuse_characters(text: &str, characters: &str) -> Result<(), RepoUrlError> {
    let found = text.chars().find(|&c| c.is_control() || characters.contains(c));
    found.map_or(Ok(()), |c| Err(RepoUrlError::Character(c)))
}

pub(crate) fn refuse_dot_segments(path: &str) -> Result<(), RepoUrlError> {
    let has_dots = path.split('/').any(|segment| matches!(segment, "." | ".."));
    if has_dots { Err(RepoUrlError::DotSegment) } else { Ok(()) }
}
