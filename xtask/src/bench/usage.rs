//! CPU time and memory of processes, from Linux's /proc.

use std::fs;

use anyhow::{Context, Result};

#[derive(Debug, PartialEq)]
struct Stat {
    id: u32,
    parent: u32,
    own_ticks: u64,
    /// Of the children that have ended and were waited for.
    children_ticks: u64,
}

impl Stat {
    fn read(id: u32) -> Result<Self> {
        let path = format!("/proc/{id}/stat");
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        Self::parse(id, &text).with_context(|| format!("cannot understand {path}"))
    }

    fn parse(id: u32, text: &str) -> Option<Self> {
        // The name may hold anything. The fields after it are numbered from 3 in proc_pid_stat(5).
        let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            id,
            parent: field(4)?.try_into().ok()?,
            own_ticks: field(14)? + field(15)?,
            children_ticks: field(16)? + field(17)?,
        })
    }
}

/// A process and its living descendants.
fn family(root: u32) -> Result<Vec<Stat>> {
    let ids = fs::read_dir("/proc")?.filter_map(|e| e.ok()?.file_name().to_str()?.parse().ok());
    let mut others: Vec<_> = ids.filter_map(|id| Stat::read(id).ok()).collect();
    let (mut family, mut visited) = (vec![Stat::read(root)?], 0);
    while let Some(parent) = family.get(visited).map(|member| member.id) {
        family.extend(others.extract_if(.., |other| other.parent == parent));
        visited += 1;
    }
    Ok(family)
}

fn seconds(ticks: u64) -> f64 {
    ticks as f64 / rustix::param::clock_ticks_per_second() as f64
}

pub fn own_cpu_seconds(id: u32) -> Result<f64> {
    Ok(seconds(Stat::read(id)?.own_ticks))
}

/// Of the children that this process has waited for.
pub fn ended_children_cpu_seconds() -> Result<f64> {
    Ok(seconds(Stat::read(std::process::id())?.children_ticks))
}

/// Includes every descendant, living or ended.
pub fn family_cpu_seconds(root: u32) -> Result<f64> {
    Ok(seconds(family(root)?.iter().map(|stat| stat.own_ticks + stat.children_ticks).sum()))
}

/// The sum of the peak resident sizes of a process and its living descendants.
pub fn peak_memory_mib(root: u32) -> Result<f64> {
    let kibibytes = |member: &Stat| {
        let status = fs::read_to_string(format!("/proc/{}/status", member.id)).ok()?;
        status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<f64>().ok()
    };
    Ok(family(root)?.iter().filter_map(kibibytes).sum::<f64>() / 1024.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_with_brackets_does_not_shift_the_fields() {
        let text = "7 (a) b) S 3 7 7 0 -1 4194304 90 0 0 0 11 22 300 400 20 0 1 0";
        let expected = Stat { id: 7, parent: 3, own_ticks: 33, children_ticks: 700 };
        assert_eq!(Stat::parse(7, text), Some(expected));
    }

    #[tokio::test]
    async fn a_family_includes_grandchildren() {
        let mut command = std::process::Command::new("sh");
        command.args(["-c", "(sleep 600 & echo started; wait) & wait"]);
        let process = bulkhead_sandbox::Process::spawn(command).unwrap();
        process.wait_for_log("started").await.unwrap();
        assert_eq!(family(process.id()).unwrap().len(), 3);
    }
}
