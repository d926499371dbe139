//! Reads YAML and JSON as kubectl does.
