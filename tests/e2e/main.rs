//! The `bulkhead` program against a real API server and Git server.

#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod bad_input;
mod basics;
mod deletion;
mod differences;
mod harness;
mod jsonnet;
mod manifests;
mod operations;
mod ordering;
mod render;
mod sharing;
mod sources;
mod takeover;
mod tenancy;
mod webhook;
