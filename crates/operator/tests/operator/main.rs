//! The operator against a real API server.
#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod access;
mod following;
mod installation;
mod lifecycle;
