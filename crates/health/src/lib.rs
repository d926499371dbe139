//! The health of one live object.
//!
//! This crate does no I/O: settings, scripts and objects come in as values.

mod assessor;
mod builtin;
mod object;

pub use assessor::{Assessor, SCRIPTS_DIR};
