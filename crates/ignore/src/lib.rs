//! The fields that a comparison leaves out.
