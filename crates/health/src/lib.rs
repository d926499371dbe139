//! The health of one live object.
//!
//! But for [`read_scripts`], this crate does no I/O: settings, scripts and objects come in as
//! values. `docs/health.md` describes its behaviour.

mod assessor;
mod builtin;
mod convention;
mod folder;
mod lua;
mod object;
mod rules;
mod scripts;

pub use assessor::Assessor;
pub use folder::{FolderError, SCRIPTS_DIR, read_scripts};
