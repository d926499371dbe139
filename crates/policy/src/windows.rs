//! Sync windows: when a project's apps may sync.

use bulkhead_api::{SyncWindow, parse_duration};
use bulkhead_glob::Glob;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::cron::time_zone;
use crate::fault::Faults;
use crate::{ClusterRef, Fault, Schedule, Severity};

/// A sync that wants to start or go on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SyncRequest {
    /// A person asked for it.
    pub manual: bool,
    /// When it began to write, if it has. A window with `syncOverrun` lets it finish.
    pub started_at: Option<Timestamp>,
}

/// What the sync windows say.
#[derive(Clone, Debug, PartialEq)]
pub enum Window {
    /// The sync may go ahead.
    Open,
    /// The sync must wait.
    Closed {
        /// Names the window. It stays the same for as long as that window is the cause.
        message: String,
        /// The answer holds at least until then. `None` means until the project changes.
        recheck_at: Option<Timestamp>,
    },
}

/// What a window's lists are matched against.
pub(crate) struct Target<'a> {
    pub app: &'a str,
    pub cluster: &'a ClusterRef,
    pub namespace: &'a str,
}

/// One window, read.
#[derive(Debug)]
pub(crate) struct Rule {
    spec: SyncWindow,
    /// For applications, clusters and namespaces.
    lists: [Vec<Glob>; 3],
    times: Result<Times, String>,
}

impl Rule {
    pub fn new(spec: &SyncWindow, faults: &mut Faults) -> Self {
        let field = format!("syncWindows ({})", describe(spec));
        let lists = [&spec.applications, &spec.clusters, &spec.namespaces].map(|list| {
            // A window of either kind restricts the apps that it covers.
            list.iter()
                .filter_map(|text| faults.readable(&field, text, true, Glob::new(text)))
                .collect()
        });
        let times = Times::new(spec).map_err(|mut fault| {
            fault.message = format!("{field}: {fault}; the apps that it covers do not sync");
            faults.0.push(fault.clone());
            fault.message
        });
        Self { spec: spec.clone(), lists, times }
    }

    pub fn covers(&self, target: &Target) -> bool {
        let Target { app, cluster, namespace } = *target;
        let name = if cluster.name.is_empty() { &cluster.server } else { &cluster.name };
        let texts: [&[&str]; 3] = [&[app], &[&cluster.server, name], &[namespace]];
        let lists = self.lists.iter().zip(texts).filter(|(list, _)| !list.is_empty());
        let matches = lists.map(|(list, texts)| {
            let has = |glob: &Glob| texts.iter().any(|text| glob.matches(text));
            list.iter().any(has)
        });
        let and = self.spec.and_operator;
        matches.reduce(|a, b| if and { a && b } else { a || b }).unwrap_or(false)
    }
}

/// Decides by the windows that cover an app.
pub(crate) fn decide(rules: &[&Rule], now: Timestamp, request: SyncRequest) -> Window {
    let readable = rules.iter().map(|rule| Ok((&rule.spec, rule.times.as_ref()?)));
    let windows: Vec<_> = match readable.collect::<Result<_, &String>>() {
        Ok(windows) => windows,
        Err(message) => return Window::Closed { message: message.clone(), recheck_at: None },
    };
    let obstacles = |at| {
        let mut found = obstacles(&windows, at);
        if request.manual && found.iter().all(|window| window.manual_sync) {
            found.clear();
        }
        found
    };
    let found = obstacles(now);
    let may_overrun = found.iter().all(|window| window.sync_overrun)
        && request.started_at.is_some_and(|start| obstacles(start).is_empty());
    if found.is_empty() || may_overrun {
        return Window::Open;
    }
    let names = found.iter().map(|window| describe(window)).collect::<Vec<_>>().join("; ");
    let state = if found[0].kind == "deny" { "is in force" } else { "has not opened" };
    Window::Closed {
        message: format!("blocked by a sync window that {state}: {names}"),
        recheck_at: windows.iter().filter_map(|(_, times)| times.next_change(now)).min(),
    }
}

/// The deny windows that are in force; failing those, the allow windows if none is.
fn obstacles<'a>(windows: &[(&'a SyncWindow, &Times)], at: Timestamp) -> Vec<&'a SyncWindow> {
    let (allow, mut deny): (Vec<_>, Vec<_>) = windows.iter().partition(|w| w.0.kind == "allow");
    let is_active = |window: &&(&SyncWindow, &Times)| window.1.is_active(at);
    deny.retain(is_active);
    let found = if deny.is_empty() && !allow.iter().any(is_active) { allow } else { deny };
    found.into_iter().map(|window| window.0).collect()
}

pub(crate) fn describe(window: &SyncWindow) -> String {
    let SyncWindow { kind, schedule, duration, time_zone, .. } = window;
    format!("{kind} at {schedule:?} for {duration} {time_zone}").trim_end().to_owned()
}

/// When a window is in force. It goes by the clock on the wall, so eight hours from 22:00 end at
/// 06:00 even in the night that the clocks change.
#[derive(Debug)]
struct Times {
    schedule: Schedule,
    duration: SignedDuration,
    zone: TimeZone,
}

impl Times {
    fn new(spec: &SyncWindow) -> Result<Self, Fault> {
        let invalid = |code, message| Fault { severity: Severity::Invalid, code, message };
        if !matches!(&*spec.kind, "allow" | "deny") {
            return Err(invalid("bad-window-kind", "the kind must be allow or deny".into()));
        }
        let schedule = spec.schedule.parse::<Schedule>();
        let mut schedule = schedule.map_err(|e| invalid("bad-window-schedule", e.to_string()))?;
        let duration = parse_duration(&spec.duration)
            .map_err(|error| invalid("bad-window-duration", error.to_string()))?;
        let zone = schedule.zone.take().map_or_else(|| time_zone(&spec.time_zone), Ok);
        let zone = zone.map_err(|error| Fault {
            severity: Severity::Warning,
            code: "bad-window-time-zone",
            message: error.to_string(),
        })?;
        Ok(Self { schedule, duration: duration.try_into().unwrap_or(SignedDuration::MAX), zone })
    }

    /// The start of the earliest occurrence that has not ended at `at`.
    fn start(&self, at: Timestamp) -> Option<Timestamp> {
        let offset = SignedDuration::from(self.zone.to_offset(at));
        let wall = self.schedule.next_after(at.checked_add(offset - self.duration).ok()?)?;
        wall.checked_sub(offset).ok()
    }

    fn is_active(&self, at: Timestamp) -> bool {
        self.start(at).is_some_and(|start| start <= at)
    }

    fn next_change(&self, at: Timestamp) -> Option<Timestamp> {
        let start = self.start(at)?;
        let edge = if start <= at { start.checked_add(self.duration).ok()? } else { start };
        let clock_change = self.zone.following(at).next();
        Some(clock_change.map_or(edge, |change| edge.min(change.timestamp())))
    }
}
