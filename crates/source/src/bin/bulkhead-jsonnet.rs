//! The Jsonnet child alone, for `bulkhead.jsonnet.path` where `main` is not ours, as in a test.

fn main() {
    bulkhead_source::run_if_child();
}
