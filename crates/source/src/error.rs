//! Why a source gave no manifests. Nothing here quotes a file's content or a server's reply.

use std::time::Duration;

/// Why a source gave no manifests. The text is meant for a condition on the app.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SourceError {
    /// The source asks for something that Bulkhead cannot do.
    #[error("{subject}: {feature} not supported")]
    Unsupported {
        /// The field, file or folder that asks for it.
        subject: String,
        /// What it asks for.
        feature: Feature,
    },
    /// A field of the source makes no sense.
    #[error("`{field}` of the source: {problem}")]
    InvalidField {
        /// Such as `directory.include`.
        field: &'static str,
        /// What is wrong, and what to change.
        problem: String,
    },
    /// The repository could not be fetched.
    #[error("cannot fetch {url}: {cause}")]
    Fetch {
        /// The repository, without credentials.
        url: String,
        /// What went wrong.
        cause: FetchError,
    },
    /// `targetRevision` names nothing in the repository.
    #[error("{url} has no branch, tag or commit `{revision}`; push it or change `targetRevision`")]
    UnknownRevision {
        /// The repository, without credentials.
        url: String,
        /// What was asked for.
        revision: String,
    },
    /// `path` names no folder.
    #[error("there is no folder `{path}` at revision {revision}; push it or change `path`")]
    UnknownPath {
        /// What was asked for.
        path: String,
        /// Where it was looked for.
        revision: String,
    },
    /// A file or link cannot be used.
    #[error("{path}: {problem}")]
    File {
        /// Its path in the repository.
        path: String,
        /// What is wrong with it.
        problem: FileProblem,
    },
    /// A manifest is broken.
    #[error("{path}:{line}: {problem}")]
    Manifest {
        /// The file's path in the repository.
        path: String,
        /// The line, counted from 1.
        line: usize,
        /// What is wrong, and what to change.
        problem: String,
    },
    /// Helm, Kustomize, Jsonnet or a plugin gave no manifests.
    #[error(transparent)]
    Tool(#[from] crate::ToolError),
    /// Reading the source took too long.
    #[error("reading the source took more than {0:?}; split the app or exclude files")]
    TooSlow(Duration),
    /// The cached copy of a repository cannot be read.
    #[error("the cached copy of the repository cannot be read and will be fetched again: {0}")]
    Damaged(String),
    /// The cache folder cannot be written.
    #[error("cannot write to the source cache; an administrator must check its folder: {0}")]
    Cache(String),
}

/// What Bulkhead recognises in a source but cannot do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message is the description")]
pub enum Feature {
    #[error("submodules that `.gitmodules` does not list are")]
    Submodules,
    #[error("without `enableLfs` in the repository's Secret, Git LFS is")]
    Lfs,
}

/// Why a repository could not be fetched.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FetchError {
    /// The project's `sourceRepos` leaves it out.
    #[error("project `{0}` does not allow it; an administrator must add it to `sourceRepos`")]
    NotPermitted(String),
    /// It does not exist or may not be read. The two look alike on purpose.
    #[error(
        "the repository does not exist or needs credentials; check `repoURL`, or add a \
         repository Secret for it"
    )]
    NoAccess,
    /// Its credentials, its content or its signatures will not do.
    #[error(transparent)]
    Problem(crate::RepoProblem),
    /// The server points to another address, which the project's rules have not seen.
    #[error("the server redirects to another address; put that address in `repoURL`")]
    Redirected,
    /// The network or the server failed.
    #[error("{0}; check `repoURL` and that the server is up")]
    Unreachable(String),
    /// The fetch was stopped at its time limit.
    #[error("no complete answer within {0:?}; check the server, or raise `bulkhead.git.timeout`")]
    TimedOut(Duration),
    /// The fetch was stopped at its size limit.
    #[error(
        "the repository takes more than {0} bytes; \
         shrink it, or raise `bulkhead.git.maxRepositorySize`"
    )]
    TooLarge(u64),
    /// The repository has more branches and tags than are kept in memory.
    #[error("the repository has more than {0} branches and tags; delete some")]
    TooManyRefs(usize),
    /// The server does not have the commit that was asked for.
    #[error("the server does not have the commit")]
    NoSuchCommit,
    /// The `git` program did not start.
    #[error("cannot run `git`; an administrator must install it: {0}")]
    NoProgram(String),
    /// Git failed for another reason, which may lie in the cached copy.
    #[error("{0}")]
    Other(String),
}

/// What is wrong with a file or a link.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileProblem {
    /// A path or a symlink points outside.
    #[error("leads out of the repository; use a relative path that stays inside it")]
    LeavesRepository,
    /// A symlink points at nothing.
    #[error("the symlink's target does not exist; repair or delete the link")]
    DanglingLink,
    /// Symlinks form a loop, or too long a chain.
    #[error("too many symlinks in a row; point the link at the file itself")]
    LinkLoop,
    /// The files of the source are too large together.
    #[error(
        "with this file the source is larger than {0} bytes; exclude it, split the app, \
         or raise `reposerver.max.combined.directory.manifests.size`"
    )]
    TooLarge(u64),
    /// The manifests of the app are too large together.
    #[error("with this file the app's manifests exceed {0} bytes as JSON; split the app")]
    TooMuchOutput(u64),
    /// The source has too many files and folders.
    #[error("the source holds more than {0} files and folders; choose a narrower `path`")]
    TooManyEntries(usize),
    /// `.gitmodules` is too large.
    #[error("it is larger than {0} bytes; list fewer submodules")]
    ListTooLong(u64),
    /// A path is too long.
    #[error("a path below this is longer than {0} bytes; flatten the folders")]
    PathTooLong(usize),
}

impl SourceError {
    /// Whether trying again soon may help, with no change to the app or its repository.
    pub fn is_transient(&self) -> bool {
        use FetchError::{Other, TimedOut, Unreachable};
        matches!(
            self,
            Self::Fetch { cause: Unreachable(_) | TimedOut(_) | Other(_), .. }
                | Self::Damaged(_)
                | Self::Cache(_)
        )
    }

    pub(crate) fn invalid(field: &'static str, problem: impl ToString) -> Self {
        Self::InvalidField { field, problem: problem.to_string() }
    }

    pub(crate) fn damaged(cause: impl ToString) -> Self {
        Self::Damaged(cause.to_string())
    }

    pub(crate) fn cache(cause: std::io::Error) -> Self {
        Self::Cache(cause.kind().to_string())
    }
}

impl Feature {
    pub(crate) fn needed_by(self, subject: impl Into<String>) -> SourceError {
        SourceError::Unsupported { subject: subject.into(), feature: self }
    }
}

impl FileProblem {
    pub(crate) fn at(self, path: &str) -> SourceError {
        SourceError::File { path: path.to_owned(), problem: self }
    }
}
