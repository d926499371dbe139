//! What a comparison leaves out: fields, by `ignoreDifferences`, and whole kinds, by
//! `resource.exclusions` and `resource.inclusions`.
//!
//! This crate does no I/O. `docs/diffing.md` describes its behaviour.

mod error;
mod filter;
mod global;
mod jq;
mod keep;
mod managers;
mod mask;
mod pairing;
mod pointer;
mod rule;
mod rules;

pub use error::{Cause, Error};
pub use filter::ResourceFilter;
pub use global::GlobalRules;
pub use rules::Rules;
