//! Puts a new process behind its walls, before it becomes the program.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};
use seccompiler::BpfProgram;
use tokio::process::Command;

use crate::{Error, Grants, Limits, Task, calls, files};

/// Tells why this system cannot confine a program, if it cannot.
pub fn check() -> Result<(), Error> {
    static ANSWER: LazyLock<Result<(), Error>> = LazyLock::new(|| {
        let walls = Walls::new(&Task::default(), &Grants::default(), None)?;
        // Walls hold for the thread that enters them, so one that ends at once can try them.
        let entered = std::thread::spawn(move || walls.enter()).join();
        let entered = entered.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        entered.map_err(|error| Error::unavailable(format!("the kernel refuses: {error}")))
    });
    ANSWER.clone()
}

struct Walls {
    ruleset: OwnedFd,
    filter: BpfProgram,
}

impl Walls {
    fn new(task: &Task, grants: &Grants, proxy_port: Option<u16>) -> Result<Self, Error> {
        Ok(Self {
            ruleset: files::ruleset(&task.program, grants, proxy_port)?,
            filter: calls::filter(grants).map_err(Error::unavailable)?,
        })
    }

    #[allow(unsafe_code, reason = "the `landlock` crate does not promise to be safe after a fork")]
    fn enter(&self) -> io::Result<()> {
        // With no new privileges, not even root gets its capabilities back from `exec`.
        set_no_new_privs(true)?;
        let none = CapabilitySet::empty();
        set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?;
        // SAFETY: the call takes an open descriptor and flags, and touches no memory.
        if unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.ruleset.as_raw_fd(), 0) }
            != 0
        {
            return Err(io::Error::last_os_error());
        }
        seccompiler::apply_filter(&self.filter).map_err(|_| io::Error::last_os_error())
    }
}

#[allow(unsafe_code, reason = "there is no other way to act between `fork` and `exec`")]
pub(crate) fn build(
    command: &mut Command,
    task: &Task,
    limits: &Limits,
    proxy_port: Option<u16>,
) -> Result<(), Error> {
    let walls = task.grants.as_ref().map(|grants| Walls::new(task, grants, proxy_port));
    let walls = walls.transpose()?;
    let bounds = [
        (Resource::Data, limits.memory_bytes),
        (Resource::Fsize, limits.disk_bytes),
        (Resource::Core, 0),
        // Ends a program that spins on after this process was killed.
        (Resource::Cpu, (limits.time.as_secs() + 1).saturating_mul(8)),
    ];
    let enter = move || {
        for (resource, bound) in bounds {
            let bound = Some(bound.min(getrlimit(resource).current.unwrap_or(u64::MAX)));
            setrlimit(resource, Rlimit { current: bound, maximum: bound })?;
        }
        walls.as_ref().map_or(Ok(()), Walls::enter)
    };
    // SAFETY: `enter` makes system calls on what was prepared above. It neither allocates nor locks.
    unsafe { command.pre_exec(enter) };
    Ok(())
}
