//! Reads the conformance cases for tests.

use std::path::{Path, PathBuf};

use serde_json::Value;

/// Every case in `NAME.jsonl`, from the folder in `BULKHEAD_CONFORMANCE` or the repository's own.
///
/// # Panics
/// If the file is missing, malformed or empty, so that no test passes on nothing.
pub fn cases(name: &str) -> Vec<Value> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let folder =
        std::env::var_os("BULKHEAD_CONFORMANCE").map_or("conformance".into(), PathBuf::from);
    cases_in(&root.join(folder).join(name).with_extension("jsonl"))
}

/// Every case in one file of JSON lines. It panics as [`cases`] does.
pub fn cases_in(path: &Path) -> Vec<Value> {
    let text = std::fs::read_to_string(path).unwrap_or_else(|e| panic!("{}: {e}", path.display()));
    let cases: Result<Vec<Value>, _> =
        serde_json::Deserializer::from_str(&text).into_iter().collect();
    let cases = cases.unwrap_or_else(|e| panic!("{}: {e}", path.display()));
    assert!(!cases.is_empty(), "{} has no cases", path.display());
    cases
}
