//! Counts the controller's requests in the audit log.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use bulkhead_sandbox::{AuditLog, CONTROLLER, ControlPlane};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Requests {
    pub total: usize,
    /// All but watches and Leases, which even an idle controller needs.
    pub avoidable: usize,
    /// The avoidable writes, dry runs included.
    pub writes: usize,
    pub by_kind: BTreeMap<String, usize>,
}

impl Requests {
    pub fn read(log: &AuditLog) -> Result<Self> {
        let mut requests = Self::default();
        for entry in log.by(CONTROLLER)? {
            let avoidable = entry.verb != "watch" && entry.resource != "leases";
            requests.total += 1;
            requests.avoidable += usize::from(avoidable);
            requests.writes += usize::from(avoidable && entry.is_write());
            let resource = if entry.resource.is_empty() { "(discovery)" } else { &entry.resource };
            let dry_run = if entry.dry_run { " (dry run)" } else { "" };
            *requests.by_kind.entry(format!("{} {resource}{dry_run}", entry.verb)).or_default() +=
                1;
        }
        Ok(requests)
    }
}

/// Waits for two seconds without an avoidable request. A controller that never rests gets a
/// minute, and its requests then count against whatever is measured next.
pub async fn until_quiet(plane: &ControlPlane) -> Result<()> {
    for _ in 0..30 {
        let log = plane.audit().from_now()?;
        tokio::time::sleep(Duration::from_secs(2)).await;
        if Requests::read(&log)?.avoidable == 0 {
            break;
        }
    }
    Ok(())
}
