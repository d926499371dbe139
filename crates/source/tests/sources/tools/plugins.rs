use bulkhead_source::SourceType;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{assert_says, names, objects};
use crate::{Fixture, config_map};

/// A plugin that prints a ConfigMap called what the shell makes of `name`.
fn declare(fixture: &Fixture, name: &str, mut more: Value) {
    let script = format!("set -e; name={name}; printf '{}' \"$name\"", config_map("%s"));
    more["generate"] = json!({"command": ["sh", "-c"], "args": [script]});
    fixture.set_up(&[("bulkhead.plugin.print", &more.to_string())]);
}

fn source() -> Value {
    json!({"path": "app", "plugin": {"name": "print"}})
}

#[tokio::test]
async fn a_plugin_gets_the_repository_and_the_apps_variables() {
    let fixture = Fixture::with_tools(&[("app/a", ""), ("shared", "shared")]);
    let name =
        "$(cat made).$ARGOCD_ENV_A.$PARAM_MY_TEXT.$PARAM_LIST_1.$PARAM_MAP_K.${CARGO-clean}.$OWN";
    let init = json!({"command": ["cp", "../shared", "made"]});
    declare(&fixture, name, json!({"version": "v1", "init": init, "env": {"OWN": "own"}}));
    let plugin = json!({
        "name": "print-v1",
        "env": [{"name": "A", "value": "$ARGOCD_APP_NAMESPACE"}],
        "parameters": [
            {"name": "my-text", "string": "text"},
            {"name": "list", "array": ["a", "b"]},
            {"name": "map", "map": {"k": "v"}},
        ],
    });
    let objects = fixture.objects(json!({"path": "app", "plugin": plugin})).await;
    assert_eq!(names(&objects), ["shared.team.text.b.v.clean.own"]);
}

#[tokio::test]
async fn a_plugin_claims_the_folders_that_it_recognises() {
    let plain = config_map("plain");
    let fixture = Fixture::with_tools(&[("app/deep/mark", ""), ("plain/a.yaml", &plain)]);
    for discover in [
        json!({"fileName": "./deep/m*"}),
        json!({"find": {"glob": "**/mark"}}),
        json!({"find": {"command": ["ls", "deep"]}}),
    ] {
        declare(&fixture, "found", json!({"discover": discover}));
        let rendered = fixture.render(&fixture.app(json!({"path": "app"}))).await.unwrap();
        assert_eq!(names(&objects(&rendered)), ["found"]);
        assert_eq!(rendered.source_types, [Some(SourceType::Plugin)]);
        assert_eq!(names(&fixture.objects(json!({"path": "plain"})).await), ["plain"]);
    }
    let message = fixture.message(json!({"path": "plain", "plugin": {}})).await;
    assert_says(&message, "no plugin recognises");
}

#[tokio::test]
async fn a_plugin_has_only_what_it_is_granted_and_only_for_its_projects() {
    let (fixture, keys) = (Fixture::with_tools(&[("app/a", "")]), TempDir::new().unwrap());
    let key = keys.path().join("key");
    std::fs::write(&key, "key").unwrap();
    let name = format!("$(cat {}).$CARGO_PKG_NAME", key.display());
    declare(&fixture, &name, json!({}));
    assert_says(&fixture.message(source()).await, "Permission denied");
    declare(&fixture, &name, json!({"files": [key]}));
    assert_says(&fixture.message(source()).await, "must list its `projects`");
    declare(&fixture, &name, json!({"files": [key], "projects": ["other"]}));
    assert_says(&fixture.message(source()).await, "the project has no plugin `print`");
    let grants = json!({"files": [key], "passEnv": ["CARGO_PKG_NAME"], "projects": ["t*"]});
    declare(&fixture, &name, grants.clone());
    assert_eq!(names(&fixture.objects(source()).await), ["key.bulkhead-source"]);

    declare(&fixture, "$(echo from-a-vault >&2; false)", grants);
    let message = fixture.message(source()).await;
    assert!(message.contains("`showErrors`") && !message.contains("vault"), "{message}");
}

#[tokio::test]
async fn a_plugin_of_one_folder_ignores_other_commits() {
    let fixture = Fixture::with_tools(&[("app/a", "")]);
    for (path_only, runs) in [(true, 1), (false, 3)] {
        declare(&fixture, "a", json!({"pathOnly": path_only}));
        fixture.objects(source()).await;
        fixture.commit(&[("other", &runs.to_string())]);
        fixture.objects(source()).await;
        assert_eq!(fixture.sources.tool_runs(), runs);
    }
}

#[tokio::test]
async fn a_search_that_cannot_run_is_not_a_no() {
    let fixture = Fixture::with_tools(&[("app/a.yaml", &config_map("untransformed"))]);
    for script in ["no-such-program", "exit 137"] {
        declare(
            &fixture,
            "found",
            json!({"discover": {"find": {"command": ["sh", "-c", script]}}}),
        );
        assert_says(&fixture.message(json!({"path": "app"})).await, "plugin `print` failed");
    }
}

#[tokio::test]
async fn no_variable_of_the_app_shows_in_an_error() {
    let fixture = Fixture::with_tools(&[("app/a", "")]);
    declare(&fixture, "$(echo bad: $ARGOCD_ENV_A $PARAM_B >&2; false)", json!({}));
    let mut source = source();
    source["plugin"]["env"] = json!([{"name": "A", "value": "hunter-a"}]);
    source["plugin"]["parameters"] = json!([{"name": "b", "string": "hunter-b"}]);
    assert_says(&fixture.message(source).await, "bad: *** ***\n");
}

#[tokio::test]
async fn a_granted_file_that_is_replaced_counts_as_a_change() {
    let (fixture, folder) = (Fixture::with_tools(&[("app/a", "")]), TempDir::new().unwrap());
    let file = folder.path().join("name");
    let grants = json!({"files": [file], "projects": ["team"]});
    declare(&fixture, &format!("$(cat {})", file.display()), grants);
    for name in ["first", "second"] {
        std::fs::write(&file, name).unwrap();
        assert_eq!(names(&fixture.objects(source()).await), [name]);
    }
}
