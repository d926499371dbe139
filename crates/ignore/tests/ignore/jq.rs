//! What jq paths name, and their limits.

use bulkhead_ignore::Cause;
use serde_json::{Value, json};

use crate::{jq, key, pointers, stripped, try_rules};

fn object() -> Value {
    json!({"notes": {"a.io/x": "1", "b.io/y": "2"}, "list": [
        {"name": "web", "port": 80, "tags": ["x", "y"]},
        {"name": "istio-proxy", "port": 15001},
        {"name": "Job-1", "port": 9, "tags": ["y"], "off": true},
    ]})
}

#[test]
fn a_path_names_what_it_does_in_jq() {
    for (path, expected) in [
        (r#".notes["a.io/x"], .notes."nothing".more"#, "/notes/a.io~1x"),
        (".list[0, 2].port, .list[7], .list[-9]", "/list/0/port /list/2/port"),
        (".list[-1], (.list | first)", "/list/0 /list/2"),
        (".list[1:]", "/list/1 /list/2"),
        (".list[1:][1:] | .[].name", "/list/2/name"),
        (".. | .off? | values", "/list/2/off"),
        (".. | arrays | .[] | strings | select(. == \"x\")", "/list/0/tags/0"),
        ("first(.list[] | select(.port < 100))", "/list/0"),
        (".list[] | (.off // .port)", "/list/0/port /list/1/port /list/2/off"),
        (
            ".list[] | if .off then .name elif .tags then .port else empty end",
            "/list/0/port /list/2/name",
        ),
        (r#".notes | keys[] as $k | select($k | endswith("/y")) | .[$k]"#, "/notes/b.io~1y"),
        // Unlike in jq, the item without tags does not void the whole expression.
        (r#".list[].tags[] | select(. == "x")"#, "/list/0/tags/0"),
    ] {
        let expected = pointers(&expected.split(' ').collect::<Vec<_>>());
        let [ours, expected] =
            [jq(path), expected].map(|rules| stripped(&rules, &Value::Null, &object()));
        assert_eq!(ours, expected, "{path}");
    }
}

#[test]
fn a_condition_selects_what_it_does_in_jq() {
    for (condition, left) in [
        (r#".name == "web" or .port > 100 and .off != true"#, vec![9]),
        (r#".name | startswith("istio-") | not"#, vec![15001]),
        (r#".name | test("^job-\\d$"; "i")"#, vec![80, 15001]),
        (r#".name | ascii_downcase | contains("b")"#, vec![15001]),
        (r#".name | IN("web", "istio" + "-proxy")"#, vec![9]),
        (r#".name as $n | ["web"] | index($n)"#, vec![15001, 9]),
        (r#".name[:3] == "Job""#, vec![80, 15001]),
        (r#"has("off")"#, vec![80, 15001]),
        (r#"[.name] | inside(["web", "Job-1"])"#, vec![15001]),
        (r#"any(.tags[]?; . == "x")"#, vec![15001, 9]),
        (r#".tags // [] | all(. == "y")"#, vec![80]),
        (".tags | length == 1", vec![80, 15001]),
        (".tags // [] | map(length) == [1, 1]", vec![15001, 9]),
        (r#"(.port | tostring) == "80" and (.port | type) == "number""#, vec![15001, 9]),
    ] {
        let after =
            stripped(&jq(&format!(".list[] | select({condition})")), &Value::Null, &object());
        let ports: Vec<_> =
            after["list"].as_array().unwrap().iter().map(|item| &item["port"]).collect();
        assert_eq!(json!(ports), json!(left), "{condition}");
    }
}

#[test]
fn an_unusable_path_is_refused_with_its_place_and_cause() {
    for (path, cause) in [
        (".a[".into(), "expected closing bracket"),
        (String::new(), "expected term"),
        (".a == 1".into(), "select(...)"),
        (".a[env.HOME]".into(), "`env/0`"),
        (".a[$ENV.HOME]".into(), "`$ENV`"),
        ("def f: f; f".into(), "`def`"),
        ("repeat(.a)".into(), "`repeat/1`"),
        (r#"select(test("("))"#.into(), "regular expression"),
        (r#"select(test("(a{999}){999}"))"#.into(), "regular expression"),
        (".a".repeat(3000), "4096 bytes"),
        (".a".repeat(2000), "100 deep"),
        (format!("{}.", "-".repeat(4000)), "100 deep"),
        (format!("{}.{}", "[".repeat(2000), "]".repeat(2000)), "100 deep"),
        (format!("{}.", ".|".repeat(2000)), "100 deep"),
        ("(".repeat(4096), "closing parenthesis"),
        ("\"\\(".repeat(1300), "not valid jq"),
    ] {
        let error = try_rules(json!({"jqPathExpressions": [path]})).unwrap_err().to_string();
        assert!(
            error.starts_with("spec.ignoreDifferences[0]: ") && error.contains(cause),
            "{error}"
        );
    }
    let many = json!({"jqPathExpressions": vec![".a"; 40_000]});
    assert_eq!(try_rules(many).unwrap_err().cause, Cause::TooMany);
}

#[test]
fn a_path_that_multiplies_its_work_is_stopped() {
    for step in ["(., .)", "select(true, true)", "[., .]", "(tostring | . + .)", "[..]"] {
        let path = format!("select({})", [step; 60].join(" | "));
        let (rules, mut object) = (jq(&path), object());
        assert_eq!(
            rules.strip(&key(), &Value::Null, &mut object).unwrap_err().cause,
            Cause::TooCostly
        );
        assert_eq!(object, self::object());
    }
}

#[test]
fn the_largest_schema_can_be_searched_throughout() {
    let fields =
        |field: Value| (0..20).map(|n| (format!("f{n}"), field.clone())).collect::<Value>();
    let schema = |leaf: Value| json!({"spec": fields(fields(fields(leaf)))});
    let described = schema(json!({"type": "string", "description": "a".repeat(150)}));
    let bare = stripped(&jq(".. | .description?"), &Value::Null, &described);
    assert!(bare == schema(json!({"type": "string"})));
}
