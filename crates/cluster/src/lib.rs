//! Connections, identities, discovery, watches and writes.
