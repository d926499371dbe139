//! Why a tool gave no manifests.

use crate::SourceError;

/// Why Helm, Kustomize, Jsonnet or a plugin gave no manifests.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ToolError {
    /// The tool reported an error.
    #[error("{tool} failed on `{subject}`: {lines}\nCorrect that in the repository or in the app.")]
    Failed {
        /// Such as `Helm`.
        tool: String,
        /// The folder or chart.
        subject: String,
        /// What it said, without paths of this machine and without secret values.
        lines: String,
    },
    /// The tool reached a limit, or did not start.
    #[error("{tool} did not finish `{subject}`: {cause}; {}", remedy(.cause))]
    Stopped {
        /// Such as `Helm`.
        tool: String,
        /// The folder or chart.
        subject: String,
        /// What stopped it.
        cause: bulkhead_confine::Error,
    },
    /// The program is not installed.
    #[error("there is no program `{name}`; an administrator must install it or set `{setting}`")]
    NoProgram {
        /// Its name, without a folder.
        name: String,
        /// The setting that says where it is.
        setting: String,
    },
    /// The settings forbid the tool, or declare it wrongly.
    #[error("the setting `{key}` {problem}; ask an administrator")]
    Setting {
        /// The setting.
        key: String,
        /// How it stands in the way.
        problem: String,
    },
    /// A file that the tool needs is missing or makes no sense.
    #[error("{path}: {problem}")]
    File {
        /// Its path in the repository.
        path: String,
        /// What is wrong, and what to change.
        problem: String,
    },
}

fn remedy(cause: &bulkhead_confine::Error) -> &'static str {
    use bulkhead_confine::Error;
    match cause {
        Error::Unavailable(_) => {
            "a render that cannot be confined is refused outside the control namespace, \
             unless an administrator sets `bulkhead.render.allowUnconfined`"
        }
        Error::Start(_) => "check the size of the parameters, and that the program can be run",
        Error::Time(_) => "simplify the source, or raise `bulkhead.render.timeout`",
        Error::Memory(_) => "simplify the source, or raise `bulkhead.render.maxMemory`",
        Error::Output(_) => "split the app, or raise `bulkhead.render.maxOutput`",
        Error::Disk(_) => "choose a narrower `path`, or raise `bulkhead.render.maxDisk`",
    }
}

impl ToolError {
    pub(crate) fn file(path: &str, problem: impl ToString) -> SourceError {
        Self::File { path: path.to_owned(), problem: problem.to_string() }.into()
    }

    pub(crate) fn setting(key: &str, problem: impl ToString) -> SourceError {
        Self::Setting { key: key.to_owned(), problem: problem.to_string() }.into()
    }
}
