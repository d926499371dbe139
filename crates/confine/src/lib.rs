//! Runs a program that sees only what it is given.
//!
//! Landlock (`files`) decides which files the program reaches, and a seccomp filter (`calls`) takes
//! away what Landlock does not cover on every kernel: sockets, signals and other processes. Both
//! need no privilege, and hold for all that the program starts. `run` watches the limits.

#[cfg(target_os = "linux")]
mod calls;
#[cfg(target_os = "linux")]
mod files;
mod proxy;
mod run;
#[cfg_attr(not(target_os = "linux"), path = "no_walls.rs")]
mod walls;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

pub use run::disk_usage;
pub use walls::check;

/// A program, and all that it gets.
#[derive(Clone, Default)]
pub struct Task {
    /// The program's absolute path.
    pub program: PathBuf,
    /// Its arguments.
    pub arguments: Vec<OsString>,
    /// Its whole environment.
    pub variables: Vec<(OsString, OsString)>,
    /// Its working directory.
    pub directory: PathBuf,
    /// What it may reach. With `None`, only the limits hold.
    pub grants: Option<Grants>,
}

/// What a program may reach besides itself and the system's libraries.
#[derive(Clone, Debug, Default)]
pub struct Grants {
    /// Files and folders to read.
    pub read: Vec<PathBuf>,
    /// Files and folders to read and run.
    pub run: Vec<PathBuf>,
    /// A folder to read and change.
    pub write: Option<PathBuf>,
    /// Each `HOST:PORT` that it may reach through the proxy that `HTTPS_PROXY` names.
    pub hosts: Vec<String>,
}

/// When a program is stopped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// From its start to its end.
    pub time: Duration,
    /// The memory of its processes.
    pub memory_bytes: u64,
    /// Its standard output.
    pub output_bytes: u64,
    /// The folder that it may change.
    pub disk_bytes: u64,
}

/// What a program left when it ended by itself.
pub struct Finished {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub output: Vec<u8>,
    /// The last whole lines of its standard error.
    pub errors: String,
}

/// Why a program did not come to its own end.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// This system cannot build the walls.
    #[error("{0}")]
    Unavailable(String),
    /// The system would not start it.
    #[error("it did not start: {0}")]
    Start(std::io::ErrorKind),
    /// It reached [`Limits::time`].
    #[error("it ran for more than {0:?}")]
    Time(Duration),
    /// It reached [`Limits::memory_bytes`].
    #[error("it needed more than {0} bytes of memory")]
    Memory(u64),
    /// It reached [`Limits::output_bytes`].
    #[error("it printed more than {0} bytes")]
    Output(u64),
    /// It reached [`Limits::disk_bytes`].
    #[error("it wrote more than {0} bytes to disk")]
    Disk(u64),
}

impl Error {
    fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Start(error.kind())
    }
}
