//! Stands in for `walls` on systems other than Linux.

use tokio::process::Command;

use crate::{Error, Limits, Task};

/// Tells why this system cannot confine a program, if it cannot.
pub fn check() -> Result<(), Error> {
    Err(Error::unavailable("only Linux has Landlock"))
}

pub(crate) fn build(_: &mut Command, task: &Task, _: &Limits, _: Option<u16>) -> Result<(), Error> {
    task.grants.as_ref().map_or(Ok(()), |_| check())
}
