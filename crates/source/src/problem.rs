//! What can be wrong with credentials, charts, artifacts and signatures. No text quotes a secret.

use crate::FetchError;

/// Why a repository gave no files, where trying again will not help.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message is the description")]
pub enum RepoProblem {
    #[error("Secret {secret}: {fault}")]
    Secret { secret: String, fault: SecretFault },
    #[error(
        "the repository does not exist or refuses the credentials in Secret {0}; \
         check `repoURL` and that Secret"
    )]
    Refused(String),
    #[error("SSH needs a key; add a repository Secret with `url` and `sshPrivateKey`")]
    NoSshKey,
    #[error(
        "the server's host key is unknown; an administrator must check it and add it to \
         `argocd-ssh-known-hosts-cm`"
    )]
    UnknownHostKey,
    #[error(
        "the server's host key is not the one in `argocd-ssh-known-hosts-cm`; \
         an administrator must find out why before replacing it"
    )]
    ChangedHostKey,
    #[error(
        "the server's certificate is not trusted ({0}); an administrator can add its authority \
         to `argocd-tls-certs-cm`, under the host's name"
    )]
    Untrusted(String),
    #[error("`{0}` cannot be used; write PEM text, with a key that fits and has no passphrase")]
    Pem(&'static str),
    #[error("a SOCKS proxy works only for Git; set `proxy` to an HTTP one")]
    Socks,
    #[error("cannot run `{0}`; an administrator must install it")]
    NoProgram(&'static str),
    #[error("GitHub gives the App no token; check `githubAppID`, its installation and its key")]
    GitHubApp,
    #[error("the server's {0} cannot be read; check that `repoURL` is that kind of repository")]
    Malformed(&'static str),
    #[error("the server points from https to an address without it; its owner must change that")]
    Downgrade,
    #[error("its `index.yaml` lists too many versions to keep; its owner must remove old ones")]
    IndexTooLarge,
    #[error("the repository lists no chart `{0}`; change `chart`")]
    UnknownChart(String),
    #[error("no version fits `{wanted}`; change it. {}", offer(newest))]
    UnknownVersion { wanted: String, newest: Vec<String> },
    #[error("the download does not have the digest that the repository states; publish it again")]
    Digest,
    #[error("the artifact has {0} layers that are tar archives; publish it with exactly one")]
    Layers(usize),
    #[error("the archive {0}; publish a corrected one")]
    Archive(&'static str),
    #[error("the submodule at `{0}` has no usable `url` in `.gitmodules`; add an https or ssh one")]
    SubmoduleUrl(String),
    #[error("Git LFS works only over HTTP; use the repository's https URL")]
    LfsNeedsHttp,
    #[error("the server lacks a file of Git LFS; push it with `git lfs push --all`")]
    LfsMissing,
    #[error("the project demands signatures, and {object} {fault}")]
    Signature { object: String, fault: SignatureFault },
}

/// What is wrong with a repository Secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message is the description")]
pub enum SecretFault {
    #[error("`{0}` must be {1}")]
    Value(&'static str, &'static str),
    #[error("`{0}` is not supported; remove it, and use a password, a token or a key")]
    Unsupported(&'static str),
    #[error("`{0}` counts only in the control namespace; remove it, or ask an administrator")]
    Reserved(&'static str),
}

/// What is wrong with the signature of a commit or tag.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message is the description")]
pub enum SignatureFault {
    #[error("has no GnuPG signature; sign it with one of the project's keys")]
    Unsigned,
    #[error("is signed with key {0}, which an administrator must add to `argocd-gpg-keys-cm`")]
    UnknownKey(String),
    #[error("is signed with key {0}, which the project does not list; sign it with one it does")]
    NotListed(String),
    #[error("has a signature that is wrong, expired or made with a revoked key; sign it again")]
    Invalid,
    #[error("has more history than can be checked in time; push a seal commit")]
    TooMuchHistory,
}

fn offer(newest: &[String]) -> String {
    match newest {
        [] => "There are no versions".into(),
        _ => format!("The newest are {}", newest.join(", ")),
    }
}

impl RepoProblem {
    pub(crate) fn unknown_version<'a>(wanted: &str, all: impl Iterator<Item = &'a str>) -> Self {
        let mut all: Vec<_> =
            all.filter_map(|it| Some((crate::version::Version::parse(it)?, it))).collect();
        all.sort();
        let newest = all.iter().rev().take(3).map(|(_, it)| it.chars().take(64).collect());
        Self::UnknownVersion { wanted: wanted.to_owned(), newest: newest.collect() }
    }
}

impl From<RepoProblem> for FetchError {
    fn from(problem: RepoProblem) -> Self {
        Self::Problem(problem)
    }
}
