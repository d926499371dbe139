//! Argo CD's features, and what Bulkhead does with each.

use bulkhead_api::Application;

use crate::Options;
use crate::report::{Problem, condition};

/// What the app asks for and does not get.
pub fn problems(app: &Application) -> Vec<Problem> {
    let unknown = app.spec.sync_options().iter().filter(|entry| !Options::default().set(entry));
    unknown
        .map(|entry| (condition::UNSUPPORTED, format!("The sync option {entry:?} is unknown")))
        .collect()
}
