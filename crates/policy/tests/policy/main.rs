//! The policy crate, through its public interface.
#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod conformance;
mod fixture;
