//! The Landlock rules. Any Landlock also hides the memory and environment of other processes.

use std::os::fd::OwnedFd;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, NetPort, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};

use crate::{Error, Grants};

/// Older kernels enforce what they know of it.
const NEWEST: ABI = ABI::V6;
/// The dynamic loader is among them, so they must be fit to run.
const LIBRARIES: [&str; 4] = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
const SYSTEM_DATA: [&str; 3] = ["/etc/ld.so.cache", "/usr/share/zoneinfo", "/dev/urandom"];

pub(crate) fn ruleset(
    program: &Path,
    grants: &Grants,
    proxy_port: Option<u16>,
) -> Result<OwnedFd, Error> {
    let mut ruleset = Ruleset::default();
    if proxy_port.is_some() {
        let strict = ruleset.set_compatibility(CompatLevel::HardRequirement);
        ruleset = strict
            .handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)
            .map_err(|_| Error::unavailable("granting hosts needs the Landlock of Linux 6.7"))?
            .set_compatibility(CompatLevel::BestEffort);
    }
    let created = fill(ruleset, program, grants, proxy_port).map_err(Error::unavailable)?;
    Option::from(created).ok_or_else(|| {
        Error::unavailable("Landlock is missing; it needs Linux 5.13 with `landlock` in `lsm=`")
    })
}

/// A path that does not exist grants nothing.
fn fill(
    ruleset: Ruleset,
    program: &Path,
    grants: &Grants,
    proxy_port: Option<u16>,
) -> Result<RulesetCreated, RulesetError> {
    let read = AccessFs::ReadFile | AccessFs::ReadDir;
    let run = read | AccessFs::Execute;
    let devices = AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev;
    let write = AccessFs::from_all(NEWEST) & !(devices | AccessFs::Execute);
    let ports = proxy_port.map(|port| Ok(NetPort::new(port, AccessNet::ConnectTcp)));
    ruleset
        .handle_access(AccessFs::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?
        .add_rules(path_beneath_rules(LIBRARIES, run))?
        .add_rules(path_beneath_rules(SYSTEM_DATA, read))?
        .add_rules(path_beneath_rules(["/dev/null"], write))?
        .add_rules(path_beneath_rules([program], run))?
        .add_rules(path_beneath_rules(&grants.read, read))?
        .add_rules(path_beneath_rules(&grants.run, run))?
        .add_rules(path_beneath_rules(&grants.write, write))?
        .add_rules(ports)
}
