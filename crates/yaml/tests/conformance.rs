//! The answers of kubectl itself.

use serde_json::Value;

/// Equality, but for the last digit of a float, which `serde_json` does not read exactly.
fn same(ours: &Value, theirs: &Value) -> bool {
    match (ours.as_f64(), theirs.as_f64()) {
        (Some(a), Some(b)) if ours.is_f64() && !theirs.is_i64() => (a - b).abs() <= b.abs() * 1e-15,
        // Go prints a negative zero as `-0`.
        (Some(0.0), Some(0.0)) => true,
        _ => ours == theirs,
    }
}

#[test]
fn conformance_with_kubectl() {
    let mut disagreements = Vec::new();
    for case in bulkhead_conformance::cases("yaml") {
        let answer = bulkhead_yaml::documents(case["yaml"].as_str().unwrap());
        let agrees = match answer.as_deref() {
            Ok([first, ..]) => case["error"] != true && same(&first.value["spec"], &case["spec"]),
            _ => case["error"] == true,
        };
        if !agrees {
            disagreements.push(format!("{case}\n    {answer:?}"));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

#[test]
fn every_kind_of_line_end_gives_the_same_documents_and_lines() {
    for text in ["---\na: |\n  b\n  c\n--- # next\nd: 1\n", "a: 1\n---\nb: 1\nc: [\n"] {
        for end in ["\r", "\r\n"] {
            let saved = text.replace('\n', end);
            assert_eq!(
                bulkhead_yaml::documents(&saved),
                bulkhead_yaml::documents(text),
                "{saved:?}"
            );
        }
    }
}
