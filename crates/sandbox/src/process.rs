//! Child processes that cannot outlive their parent.

use std::ffi::OsStr;
use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};

use crate::{Scratch, eventually};

/// A loopback port that was free a moment ago.
pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// Runs `command` to its end, and returns its output. A failure is an error with its complaint.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot start {command:?}"))?;
    if !output.status.success() {
        bail!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(String::from_utf8(output.stdout)?.trim_end().to_owned())
}

/// A shell, leading a new process group, that runs a script once this value is dropped or this
/// process ends. It waits for the end of a pipe, which the kernel closes even after SIGKILL.
pub(crate) struct Undertaker(Child);

impl Undertaker {
    pub(crate) fn hire(script: &str, arguments: &[&OsStr]) -> Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("read -r _; {script}"), "sh"]).args(arguments);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self(shell.process_group(0).spawn().context("cannot start /bin/sh")?))
    }
}

impl Drop for Undertaker {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.0.wait();
    }
}

/// A running program whose output is kept. It and its process group are killed when it is dropped
/// and when this process dies. A test that panics prints the end of the output.
pub struct Process {
    command: Command,
    child: Child,
    undertaker: Option<Undertaker>,
    log: PathBuf,
    _folder: Scratch,
}

impl Process {
    /// Starts `command`, with its standard output and error captured.
    pub fn spawn(mut command: Command) -> Result<Self> {
        let folder = Scratch::new()?;
        let log = folder.path().join("log");
        let output = File::options().create(true).append(true).open(&log)?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let (child, undertaker) = launch(&mut command)?;
        Ok(Self { command, child, undertaker: Some(undertaker), log, _folder: folder })
    }

    /// The process id, which changes with each restart.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends SIGKILL to the program and its process group, and waits for the program to end.
    pub fn kill(&mut self) {
        self.undertaker = None;
        // The program may have left its group.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Kills the program if it runs, and starts it again. The output continues.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        let (child, undertaker) = launch(&mut self.command)?;
        (self.child, self.undertaker) = (child, Some(undertaker));
        Ok(())
    }

    /// How the program ended, or `None` while it runs.
    pub fn exit_status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// Fails, with the end of its output, if the program has ended.
    pub fn ensure_running(&mut self) -> Result<()> {
        match self.exit_status()? {
            Some(status) => bail!("it ended ({status}). {}", self.tail()),
            None => Ok(()),
        }
    }

    /// The file that receives the output.
    pub fn log_path(&self) -> &Path {
        &self.log
    }

    /// All the output so far.
    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Waits for a line of output that contains `text`, and returns the last such line.
    pub async fn wait_for_log(&self, text: &str) -> Result<String> {
        eventually(&format!("{text:?} in the output"), || async {
            let logs = self.logs();
            let mut lines = logs.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            let line = lines.rfind(|line| line.contains(text));
            line.map(|line| line.trim_end().to_owned()).ok_or_else(|| self.tail())
        })
        .await
    }

    /// The last lines of output, under a heading that names the program.
    pub fn tail(&self) -> String {
        let logs = self.logs();
        let lines: Vec<_> = logs.lines().collect();
        let last = lines[lines.len().saturating_sub(60)..].join("\n");
        format!("The last output of {}:\n{last}", self.command.get_program().display())
    }
}

fn launch(command: &mut Command) -> Result<(Child, Undertaker)> {
    // Process 0 is the shell's own group, which the program joins.
    let undertaker = Undertaker::hire("kill -s KILL 0", &[])?;
    let child = command.process_group(undertaker.0.id().try_into()?).spawn();
    let child = child.with_context(|| format!("cannot start {}", command.get_program().display()));
    Ok((child?, undertaker))
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("{}", self.tail());
        }
    }
}
