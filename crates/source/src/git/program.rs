//! Runs `git fetch`, and says once what its failures mean.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use bulkhead_confine::disk_usage;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::{Child, Command};

use super::login::KeyFiles;
use super::target::Scope;
use crate::limits::Limits;
use crate::remote::Access;
use crate::{FetchError, RepoProblem, blocking};

const SIZE_CHECK_INTERVAL: Duration = Duration::from_millis(200);
const MAX_LINE_BYTES: u64 = 1024;
const MAX_LINES: usize = 16;

/// The administrator's variables that reach Git.
const INHERITED: [&str; 9] = [
    "GIT_SSL_CAINFO",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
];

const CONFIG: [(&str, &str); 10] = [
    ("core.bare", "true"),
    ("core.hooksPath", "/dev/null"),
    // No copy outlives the process.
    ("core.fsync", "none"),
    // These three bound Git's memory.
    ("core.bigFileThreshold", "16m"),
    ("core.deltaBaseCacheLimit", "32m"),
    ("pack.threads", "1"),
    ("gc.autoDetach", "false"),
    ("maintenance.autoDetach", "false"),
    // The project's rules have seen this URL and no other.
    ("http.followRedirects", "false"),
    ("http.lowSpeedLimit", "1"),
];

/// What `ssh` and the shell say, and what it means. Git's own line after it tells nothing.
const SSH_SIGNS: [(&str, FetchError); 7] = [
    ("HOST IDENTIFICATION HAS CHANGED", FetchError::Problem(RepoProblem::ChangedHostKey)),
    ("Host key verification failed", FetchError::Problem(RepoProblem::UnknownHostKey)),
    ("Load key \"", FetchError::Problem(RepoProblem::Pem("sshPrivateKey"))),
    ("ssh: not found", FetchError::Problem(RepoProblem::NoProgram("ssh"))),
    ("Permission denied (", FetchError::NoAccess),
    ("does not appear to be a git repository", FetchError::NoAccess),
    ("Could not read from remote repository", FetchError::NoAccess),
];
const SSH_NETWORK_SIGNS: [&str; 5] =
    ["ssh: ", "kex_exchange_", "Connection ", "Timeout, server", "Unable to negotiate"];

/// One run of `git fetch`.
#[derive(Clone, Copy)]
pub(super) struct Fetch<'a> {
    pub git_dir: &'a Path,
    pub url: &'a str,
    pub access: &'a Access,
    pub keys: &'a KeyFiles,
    pub authorization: Option<&'a str>,
    pub search_path: &'a OsStr,
    pub scope: &'a Scope,
    /// Let Git repack the copy if it needs it.
    pub repack: bool,
    pub limits: &'a Limits,
}

impl Fetch<'_> {
    pub async fn run(&self) -> Result<(), FetchError> {
        let child = self.command().spawn();
        let mut group = Group(child.map_err(|error| FetchError::NoProgram(error.to_string()))?);
        let stderr = group.0.stderr.take().expect("stderr is piped");
        let finished = async {
            (own_lines(stderr, self.access.known_hosts.is_some()).await, group.0.wait().await)
        };
        let time = self.limits.fetch_time;
        let error = tokio::select! {
            ((lines, of_ssh), status) = finished => match status {
                Ok(status) if status.success() => return Ok(()),
                _ => classify(&lines, of_ssh),
            },
            () = tokio::time::sleep(time) => FetchError::TimedOut(time),
            () = self.outgrown() => FetchError::TooLarge(self.limits.repository_bytes),
        };
        group.kill();
        let _ = group.0.wait().await;
        Err(error)
    }

    fn command(&self) -> Command {
        let mut command = Command::new("git");
        command
            .args(["fetch", "--quiet", "--prune", "--no-tags", "--no-write-fetch-head"])
            .args(["--no-recurse-submodules", "--no-show-forced-updates"])
            .arg(if self.repack { "--auto-gc" } else { "--no-auto-gc" })
            .args(["--", self.url])
            .args(self.scope.refspecs())
            .env_clear()
            .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .env("PATH", self.search_path)
            .env("GIT_DIR", self.git_dir)
            .env("HOME", self.git_dir)
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("GIT_ALLOW_PROTOCOL", "https:http:git:ssh")
            .env("GIT_ALLOC_LIMIT", "256m")
            // Ends a stalled fetch even if this process was killed and cannot.
            .env("GIT_HTTP_LOW_SPEED_TIME", (self.limits.fetch_time.as_secs() + 5).to_string())
            .env("LC_ALL", "C")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .process_group(0);
        self.keys.present(self.access, &mut command);
        let header = self.authorization.map(|value| format!("Authorization: {value}"));
        let config = CONFIG.into_iter().chain(header.as_deref().map(|it| ("http.extraHeader", it)));
        for (index, (key, value)) in config.enumerate() {
            command.env("GIT_CONFIG_COUNT", (index + 1).to_string());
            command.env(format!("GIT_CONFIG_KEY_{index}"), key);
            command.env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        command
    }

    async fn outgrown(&self) {
        loop {
            tokio::time::sleep(SIZE_CHECK_INTERVAL).await;
            let folder = self.git_dir.to_owned();
            if blocking(move || disk_usage(&folder)).await > self.limits.repository_bytes {
                return;
            }
        }
    }
}

/// Git and the helpers that it starts.
struct Group(Child);

impl Group {
    fn kill(&self) {
        // The id is gone once the child was waited for, so it never names another's group.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Git's first error lines. Those that it relays are dropped: the URL may be that of any server
/// that Bulkhead can reach, and its replies are not for the tenant to read. For the same reason
/// the lines of `ssh` are only recognised.
async fn own_lines(
    stderr: impl AsyncRead + Unpin,
    is_ssh: bool,
) -> (Vec<String>, Option<FetchError>) {
    let (mut reader, mut lines, mut of_ssh) = (BufReader::new(stderr), Vec::new(), None);
    loop {
        let mut line = Vec::new();
        if !matches!((&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await, Ok(1..))
        {
            return (lines, of_ssh);
        }
        if is_ssh && of_ssh.is_none() {
            of_ssh = recognise_ssh(&String::from_utf8_lossy(&line));
        }
        let message = line.strip_prefix(b"fatal: ").or_else(|| line.strip_prefix(b"error: "));
        if let Some(message) = message.filter(|_| lines.len() < MAX_LINES) {
            lines.push(String::from_utf8_lossy(message).trim().to_owned());
        }
    }
}

fn recognise_ssh(line: &str) -> Option<FetchError> {
    let known =
        SSH_SIGNS.into_iter().find_map(|(sign, error)| line.contains(sign).then_some(error));
    let is_network = SSH_NETWORK_SIGNS.iter().any(|sign| line.starts_with(sign));
    known
        .or_else(|| is_network.then(|| FetchError::Unreachable("the SSH connection failed".into())))
}

fn classify(lines: &[String], of_ssh: Option<FetchError>) -> FetchError {
    let known = lines.iter().find_map(|line| {
        let has = |signs: &[&str]| signs.iter().any(|sign| line.contains(sign));
        if has(&["not our ref", "unadvertised object", "couldn't find remote ref"]) {
            Some(FetchError::NoSuchCommit)
        } else if has(&["returned error: 30"]) {
            Some(FetchError::Redirected)
        } else if has(&["returned error: 401", "returned error: 403", "returned error: 410"])
            || has(&["could not read Username", "could not read Password", "Authentication failed"])
            || has(&["' not found", "is this a git repository", "remote error: "])
        {
            Some(FetchError::NoAccess)
        } else if let Some(rest) = line.strip_prefix("unable to access '") {
            let reason = rest.split_once("': ").map_or("the request failed", |(_, reason)| reason);
            Some(classify_transfer(reason))
        } else if has(&["protocol error", "invalid server response"]) {
            Some(FetchError::Unreachable("the server does not answer as Git does".into()))
        } else {
            has(&["unable to connect", "unable to look up", "RPC failed", "early EOF"])
                .then(|| FetchError::Unreachable("the connection failed".into()))
        }
    });
    known.or(of_ssh).unwrap_or_else(|| {
        FetchError::Other(lines.first().map_or("git was stopped", String::as_str).to_owned())
    })
}

/// Reads curl's reason, whose words depend on its TLS library.
fn classify_transfer(reason: &str) -> FetchError {
    let has = |signs: &[&str]| signs.iter().any(|sign| reason.contains(sign));
    if has(&["certificate verification failed", "SSL certificate problem", "certificate subject"]) {
        // The rest would name a file of the cache.
        RepoProblem::Untrusted(reason.split(". ").next().unwrap_or(reason).to_owned()).into()
    } else if has(&["error setting certificate", "Problem with the SSL CA cert"]) {
        RepoProblem::Pem("argocd-tls-certs-cm").into()
    } else if has(&["client certificate", "private key", "X.509 key", "local SSL certificate"]) {
        RepoProblem::Pem("tlsClientCertData` or `tlsClientCertKey").into()
    } else {
        FetchError::Unreachable(reason.to_owned())
    }
}
