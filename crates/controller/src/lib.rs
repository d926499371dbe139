//! Keeps each Application's objects equal to its sources.
