//! The sandbox against its own promises.
#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod cluster;
mod git;
mod processes;
