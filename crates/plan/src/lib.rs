//! Desired and live objects in, steps out.
//!
//! Everything here is a pure decision: what an app declares, whether an object is as declared,
//! what a sync does next, and what the status says. This crate knows no client and no project.

pub mod auto;
pub mod compare;
mod desired;
mod directives;
mod fingerprint;
pub mod hook;
mod item;
mod live;
mod normalize;
pub mod operation;
mod options;
pub mod ownership;
pub mod patch;
pub mod precheck;
mod quantity;
pub mod report;
pub mod secret;
pub mod steps;
pub mod support;
mod tasks;
mod tracking;

pub use desired::{Desired, DesiredObject, Input, ManifestError, Surroundings};
pub use directives::{DeletePolicy, Directives};
pub use fingerprint::Fingerprint;
pub use item::{Item, State};
pub use live::Live;
pub use options::{Guard, Options, Propagation};
pub use tasks::{Action, Selection, Task, removal_rank, tasks};
pub use tracking::{Owner, Tracking};

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
