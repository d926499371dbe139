//! Glob patterns as Argo CD's users write them.
