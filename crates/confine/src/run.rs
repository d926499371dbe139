//! Starts a program and watches its limits.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

use crate::proxy::Proxy;
use crate::{Error, Finished, Limits, Task, walls};

const MAX_ERROR_BYTES: usize = 64 << 10;
const DISK_CHECK_INTERVAL: Duration = Duration::from_millis(250);
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(50);
const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"];
/// How Go and Rust begin to say that the kernel refused them memory. Go's runtime may just crash.
const OUT_OF_MEMORY: [&str; 5] = [
    "fatal error: out of memory",
    "fatal error: runtime: out of memory",
    "fatal error: runtime: cannot allocate memory",
    "SIGSEGV: segmentation violation",
    "memory allocation of ",
];

impl Task {
    /// Runs the program to its end. Nothing that it started outlives the call, even a dropped one.
    pub async fn run(&self, limits: &Limits) -> Result<Finished, Error> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).current_dir(&self.directory).process_group(0);
        command.env_clear().envs(self.variables.iter().cloned());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let proxy = match self.grants.as_ref().filter(|grants| !grants.hosts.is_empty()) {
            Some(grants) => Some(Proxy::start(&grants.hosts).await?),
            None => None,
        };
        let proxy_port = proxy.as_ref().map(|proxy| proxy.port);
        if let Some(port) = proxy_port {
            command.envs(PROXY_VARIABLES.map(|name| (name, format!("http://127.0.0.1:{port}"))));
        }
        walls::build(&mut command, self, limits, proxy_port)?;
        let child = command.spawn()?;
        let writable = self.grants.as_ref().and_then(|grants| grants.write.clone());
        let leader = child.id().unwrap_or_default();
        tokio::select! {
            finished = finish(child, limits) => finished,
            () = tokio::time::sleep(limits.time) => Err(Error::Time(limits.time)),
            () = swells(leader, limits.memory_bytes) => Err(Error::Memory(limits.memory_bytes)),
            () = outgrows(writable, limits.disk_bytes) => Err(Error::Disk(limits.disk_bytes)),
        }
    }
}

/// Kills a process group when dropped.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        // It fails only if the group is empty already.
        let _ = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }
}

async fn finish(mut child: Child, limits: &Limits) -> Result<Finished, Error> {
    let group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let (stdout, stderr) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
    let status = async move {
        // What it left running would keep the pipes open.
        let _group = group;
        Ok(child.wait().await?)
    };
    let output = async {
        let mut output = Vec::new();
        stdout.take(limits.output_bytes.saturating_add(1)).read_to_end(&mut output).await?;
        if output.len() as u64 > limits.output_bytes {
            return Err(Error::Output(limits.output_bytes));
        }
        Ok(output)
    };
    let (status, output, errors) = tokio::try_join!(status, output, last_lines(stderr))?;
    let is_out_of_memory = |line: &str| OUT_OF_MEMORY.iter().any(|start| line.starts_with(start));
    if status.signal() == Some(Signal::XFSZ.as_raw()) {
        Err(Error::Disk(limits.disk_bytes))
    } else if !status.success() && errors.lines().any(is_out_of_memory) {
        Err(Error::Memory(limits.memory_bytes))
    } else {
        Ok(Finished { status, output, errors })
    }
}

async fn last_lines(mut stream: impl AsyncRead + Unpin) -> Result<String, Error> {
    let (mut kept, mut is_cut) = (Vec::new(), false);
    while stream.read_buf(&mut kept).await? > 0 {
        if kept.len() > 2 * MAX_ERROR_BYTES {
            kept.drain(..kept.len() - MAX_ERROR_BYTES);
            is_cut = true;
        }
    }
    let text = String::from_utf8_lossy(&kept);
    Ok(if is_cut { text.split_once('\n').unwrap_or_default().1 } else { &text }.to_owned())
}

/// Ends when `leader` and its descendants hold more than `limit`. The kernel's own limit is for each
/// process alone, and lets pass one mapping of any size over space that was reserved, as Go's is.
async fn swells(leader: u32, limit: u64) {
    loop {
        tokio::time::sleep(MEMORY_CHECK_INTERVAL).await;
        if resident_bytes(leader) > limit {
            return;
        }
    }
}

fn resident_bytes(leader: u32) -> u64 {
    let (mut ahead, mut pages) = (vec![PathBuf::from(format!("/proc/{leader}"))], 0);
    let read = |path: PathBuf| std::fs::read_to_string(path).unwrap_or_default();
    while let Some(process) = ahead.pop() {
        let sizes = read(process.join("statm"));
        pages += sizes.split(' ').nth(1).and_then(|pages| pages.parse().ok()).unwrap_or(0);
        for thread in process.join("task").read_dir().into_iter().flatten().flatten() {
            let children = read(thread.path().join("children"));
            ahead.extend(children.split_whitespace().map(|id| Path::new("/proc").join(id)));
        }
    }
    pages * rustix::param::page_size() as u64
}

/// Ends when `folder` takes more than `limit`.
async fn outgrows(folder: Option<PathBuf>, limit: u64) {
    let Some(folder) = folder else { return std::future::pending().await };
    loop {
        tokio::time::sleep(DISK_CHECK_INTERVAL).await;
        let folder = folder.clone();
        let usage = tokio::task::spawn_blocking(move || disk_usage(&folder)).await;
        if usage.is_ok_and(|bytes| bytes > limit) {
            return;
        }
    }
}

/// The bytes that `folder` takes on disk. What vanishes meanwhile is passed over.
pub fn disk_usage(folder: &Path) -> u64 {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    let sizes = entries.filter_map(|entry| entry.metadata().ok());
    sizes.map(|metadata| metadata.len().max(metadata.blocks() * 512)).sum()
}
