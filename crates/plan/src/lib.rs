//! Desired and live objects in, steps out.
