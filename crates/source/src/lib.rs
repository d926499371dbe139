//! A source in, manifests out.
