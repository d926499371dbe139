//! The policy crate, through its public interface.
#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod conformance;
mod differences;
mod fixture;
mod gate;
mod properties;
mod repos;
mod roles;
mod windows;
