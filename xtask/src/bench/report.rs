//! The figures of one run, and how they stand against the targets.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::latency::{Commit, Drift};
use super::requests::Requests;
use super::tool::ColdRenders;
use super::workload::Layout;

/// What a stretch of time cost.
#[derive(Serialize)]
pub struct Phase {
    pub seconds: f64,
    pub controller_cpu_seconds: f64,
    pub api_server_cpu_seconds: f64,
    pub harness_cpu_seconds: f64,
    pub requests: Requests,
}

#[derive(Serialize)]
pub struct Report {
    pub apps: usize,
    pub workload: Layout,
    pub optimised: bool,
    pub bare_seconds: f64,
    /// Over the whole run.
    pub peak_memory_mib: f64,
    /// From the controller's start until all apps are Synced.
    pub until_synced: Phase,
    /// From the controller's start until all apps are Healthy and its requests have stopped.
    pub until_settled: Phase,
    /// After that, with nothing changing.
    pub settled: Phase,
    pub drift: Drift,
    pub commit: Commit,
    /// For a workload with a tool.
    pub renders: Option<ColdRenders>,
}

#[derive(Serialize)]
pub struct Target {
    name: &'static str,
    measured: f64,
    at_most: f64,
    met: bool,
}

impl Report {
    /// The project's targets, which are set for 1,000 apps.
    pub fn targets(&self) -> Vec<Target> {
        let (synced, drift, commit) = (&self.until_synced, &self.drift, &self.commit);
        let cpu = synced.controller_cpu_seconds / synced.api_server_cpu_seconds;
        let rollout = commit.milliseconds / commit.bare_fetch_and_write_milliseconds;
        // A tool's own work outweighs the controller's, and is what to measure it by.
        let cold = match &self.renders {
            Some(renders) => {
                let ratio = self.render_cpu_seconds(renders) / renders.bare_tool_cpu_seconds;
                vec![("Cold render CPU / bare tool CPU", ratio, 1.15)]
            }
            None => vec![
                ("Time until Synced / bare client", synced.seconds / self.bare_seconds, 2.0),
                ("Controller CPU / API server CPU", cpu, 0.2),
            ],
        };
        let targets = [
            ("Peak memory, MiB", self.peak_memory_mib, 60.0),
            (
                "Requests an app, until Synced",
                synced.requests.total as f64 / self.apps as f64,
                13.0,
            ),
            ("Settled requests but watches, Leases", self.settled.requests.avoidable as f64, 0.0),
            ("Drift repair / bare write", drift.milliseconds / drift.bare_write_milliseconds, 8.0),
            ("Commit applied / bare fetch and write", rollout, 2.0),
            ("Writes for a commit", commit.writes, 10.0),
        ];
        let judge = |(name, measured, at_most)| Target {
            name,
            measured,
            at_most,
            met: measured <= at_most,
        };
        cold.into_iter().chain(targets).map(judge).collect()
    }

    fn render_cpu_seconds(&self, renders: &ColdRenders) -> f64 {
        self.until_synced.controller_cpu_seconds - renders.plain_controller_cpu_seconds
    }

    fn write_phases(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phases = [&self.until_synced, &self.until_settled, &self.settled];
        let mut row = |label: &str, cell: &dyn Fn(&Phase) -> String| {
            let [synced, until_settled, settled] = phases.map(cell);
            writeln!(out, "{label:40}{synced:>14}{until_settled:>15}{settled:>10}")
        };
        row("Time, s", &|phase| format!("{:.1}", phase.seconds))?;
        row("Controller CPU, s", &|phase| format!("{:.2}", phase.controller_cpu_seconds))?;
        row("API server CPU, s", &|phase| format!("{:.2}", phase.api_server_cpu_seconds))?;
        row("Harness CPU, s", &|phase| format!("{:.2}", phase.harness_cpu_seconds))?;
        row("Requests", &|phase| phase.requests.total.to_string())?;
        let kinds: BTreeSet<_> = phases.iter().flat_map(|p| p.requests.by_kind.keys()).collect();
        for kind in kinds {
            let count = |phase: &Phase| phase.requests.by_kind.get(kind).unwrap_or(&0).to_string();
            row(&format!("  {kind}"), &count)?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (drift, commit) = (&self.drift, &self.commit);
        let title =
            format!("{} apps{}", self.apps, if self.optimised { "" } else { ", debug build" });
        writeln!(out, "{title:40}  Until Synced  Until settled   Settled")?;
        self.write_phases(out)?;
        writeln!(out, "\nBare client: {:.1} s", self.bare_seconds)?;
        if let Some(renders) = &self.renders {
            writeln!(
                out,
                "Cold renders: {:.2} s of CPU beyond the {:.2} s of plain files; the bare tool: {:.2} s",
                self.render_cpu_seconds(renders),
                renders.plain_controller_cpu_seconds,
                renders.bare_tool_cpu_seconds
            )?;
        }
        let (repair, write) = (drift.milliseconds, drift.bare_write_milliseconds);
        writeln!(out, "Drift repaired: {repair:.1} ms; one bare write: {write:.1} ms")?;
        writeln!(
            out,
            "Commit applied after a {}: {:.1} ms; a bare fetch{} and write: {:.1} ms",
            commit.notice,
            commit.milliseconds,
            self.renders.as_ref().map_or("", |_| ", render"),
            commit.bare_fetch_and_write_milliseconds
        )?;
        write!(out, "That commit's CPU: {:.0} ms", commit.controller_cpu_milliseconds)?;
        match commit.bare_tool_cpu_milliseconds {
            Some(bare) => writeln!(out, "; one bare render: {bare:.0} ms")?,
            None => writeln!(out)?,
        }
        writeln!(out, "\n{:40}{:>14}{:>15}", "Target for 1,000 apps", "Measured", "At most")?;
        for Target { name, measured, at_most, met } in self.targets() {
            let verdict = if met { "met" } else { "MISSED" };
            writeln!(out, "{name:40}{measured:>14.2}{at_most:>15}{verdict:>10}")?;
        }
        Ok(())
    }
}
