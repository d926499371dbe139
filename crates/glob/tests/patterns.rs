//! Both dialects, from the outside.

use bulkhead_glob::{Glob, GlobError, MAX_PATTERN_BYTES, PathPattern};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

#[test]
fn conformance_with_gobwas_glob() {
    for case in bulkhead_conformance::cases("glob") {
        let text = |field: &str| case[field].as_str().unwrap();
        let glob = match text("separator").chars().next() {
            Some(separator) => Glob::with_separator(text("pattern"), separator),
            None => Glob::new(text("pattern")),
        };
        let answer = glob.map_or(json!("error"), |glob| json!(glob.matches(text("value"))));
        assert_eq!(answer, case["match"], "{case}");
    }
}

#[test]
fn a_malformed_glob_names_its_fault() {
    for (pattern, fault) in [
        ("team-[ab", GlobError::UnclosedClass),
        ("[a-", GlobError::UnclosedClass),
        ("[!]", GlobError::EmptyClass),
        ("[a-z0-9]", GlobError::CrowdedRange),
        ("[z-a]", GlobError::BackwardRange('z', 'a')),
        (&"a".repeat(MAX_PATTERN_BYTES + 1), GlobError::TooLong),
    ] {
        assert_eq!(Glob::new(pattern), Err(fault));
    }
}

#[test]
fn only_a_pattern_without_wildcards_is_a_literal() {
    assert_eq!(Glob::new(r"a\*,b}").unwrap().as_literal(), Some("a*,b}"));
    assert_eq!(PathPattern::new("{a,b}").unwrap().as_literal(), Some("{a,b}"));
    for pattern in ["*", "a?", "[ab]", "{a,b}"] {
        assert_eq!(Glob::new(pattern).unwrap().as_literal(), None, "{pattern}");
    }
}

#[test]
fn path_patterns_match_as_in_go() {
    for (pattern, text, expected) in [
        ("*", "", true),
        ("**", "a/b", false),
        ("*.k8s.io", "rbac.authorization.k8s.io", true),
        ("a*a", "a", false),
        ("a?c", "a/c", false),
        ("a?c", "aéc", true),
        ("[a-cx-z]", "y", true),
        ("[^a-c]", "b", false),
        ("[!a]", "!", true),
        (r"[\]\-]", "-", true),
        ("[z-a]", "m", false),
    ] {
        assert_eq!(PathPattern::new(pattern).unwrap().matches(text), expected, "{pattern} {text}");
    }
    for pattern in ["[", "[]", "[^]", "[a-]", "[-a]", "[a-b-c]", "a\\", "x*["] {
        assert!(PathPattern::new(pattern).is_err(), "{pattern}");
    }
}

#[test]
fn patterns_that_defeat_backtracking_or_recursion_finish() {
    let text = "a".repeat(253);
    for pattern in ["*a".repeat(100) + "b", "{a,a}".repeat(200) + "b", "{".repeat(8000) + "b"] {
        assert!(!Glob::new(&pattern).unwrap().matches(&text));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn braces_match_what_either_alternative_does(
        [head, one, other] in proptest::array::uniform3("(a|b|/|\\?|\\*a|\\[!a\\]){0,2}"),
        text in "[ab/]{0,4}",
    ) {
        let matches = |pattern: String| Glob::with_separator(&pattern, '/').unwrap().matches(&text);
        let either = matches(format!("{head}{one}")) || matches(format!("{head}{other}"));
        prop_assert_eq!(matches(format!("{head}{{{one},{other}}}")), either);
    }

    #[test]
    fn an_escaped_text_matches_itself_alone(text in "[a*?{},\\[\\]\\\\é]{0,8}") {
        let pattern: String = text.chars().flat_map(|c| ['\\', c]).collect();
        let (glob, path) = (Glob::new(&pattern).unwrap(), PathPattern::new(&pattern).unwrap());
        prop_assert_eq!(glob.as_literal(), Some(&*text));
        prop_assert!(glob.matches(&text) && path.matches(&text));
        let longer = text + "a";
        prop_assert!(!glob.matches(&longer) && !path.matches(&longer));
    }
}
