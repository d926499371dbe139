//! The resource types and the CRDs generated from them.
//!
//! This crate knows names and shapes. It does no I/O and makes no decision.

mod application;
mod catalog;
pub mod crd;
mod duration;
mod key;
mod meta;
pub mod names;
mod operation;
mod project;
mod settings;
mod shape;
mod source;
mod status;

pub use application::*;
pub use catalog::*;
pub use duration::*;
pub use key::*;
pub use meta::*;
pub use operation::*;
pub use project::*;
pub use settings::*;
pub use source::*;
pub use status::*;
