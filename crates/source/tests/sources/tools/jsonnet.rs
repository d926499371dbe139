use serde_json::json;

use super::{assert_says, names};
use crate::{Fixture, config_map};

const LIBRARY: &str = "{map(name):: {apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: name}}}";

#[tokio::test]
async fn variables_arguments_and_libraries_reach_the_code() {
    let code = "local k = import /* shared */ 'k.libsonnet';
        function(count, name) [k.map(name + n) for n in std.range(1, count)]
        + [k.map(std.extVar('app')), k.map(std.extVar('code').a), k.map(importstr \"../name.txt\")]";
    let fixture = Fixture::with_tools(&[
        ("app/many.jsonnet", code),
        ("app/one.jsonnet", "\u{feff}(import 'k.libsonnet').map('one')"),
        ("app/skipped.jsonnet", "// +argocd:skip-file-rendering\nerror 'read'"),
        ("app/plain.yaml", &config_map("plain")),
        ("name.txt", "text"),
        ("old/k.libsonnet", "error 'the last library wins'"),
        ("vendor/k.libsonnet", "import 'inner/k.libsonnet'"),
        ("vendor/inner/k.libsonnet", LIBRARY),
    ]);
    let jsonnet = json!({
        "libs": ["old", "vendor"],
        "tlas": [{"name": "count", "value": "1 + 1", "code": true}, {"name": "name", "value": "n"}],
        "extVars": [
            {"name": "app", "value": "$ARGOCD_APP_NAMESPACE"},
            {"name": "code", "value": "{a: 'code'}", "code": true},
        ],
    });
    let source = json!({"path": "app", "directory": {"jsonnet": jsonnet}});
    let expected = ["plain", "n1", "n2", "team", "code", "text", "one"];
    assert_eq!(names(&fixture.objects(source.clone()).await), expected);

    fixture.commit(&[("vendor/unused.libsonnet", "{}")]);
    assert_eq!(fixture.origins(source.clone()).await[6], "app/one.jsonnet:1");
    assert_eq!(fixture.sources.tool_runs(), 1);
    fixture.commit(&[("vendor/inner/k.libsonnet", &LIBRARY.replace("name: name", "name: 'x'"))]);
    assert_eq!(names(&fixture.objects(source).await)[1], "x");
}

#[tokio::test]
async fn bad_code_is_named_and_stopped() {
    let fixture = Fixture::with_tools(&[("README", "")]);
    let outside = fixture.repo.path().join("README");
    fixture.set_up(&[("bulkhead.render.maxMemory", "64Mi")]);
    for (code, expected) in [
        ("{a: \n1 +}", "app/a.jsonnet:2"),
        ("{a: error 'no good'}", "no good"),
        ("import '../../a.libsonnet'", "the repository has no `../../a.libsonnet`"),
        (&format!("importstr '{}'", outside.display()), "the repository has no"),
        ("local f(n) = 1 + f(n); f(1)", "stack overflow"),
        ("std.repeat('0123456789', 1e8)", "raise `bulkhead.render.maxMemory`"),
        ("{kind: 'ConfigMap'}", "app/a.jsonnet:1: `apiVersion` is missing"),
    ] {
        fixture.commit(&[("app/a.jsonnet", code)]);
        assert_says(&fixture.message(json!({"path": "app"})).await, expected);
    }
    fixture.set_up(&[("bulkhead.render.timeout", "200ms")]);
    fixture.commit(&[(
        "app/a.jsonnet",
        "local f(n) = if n > 60 then 1 else f(n + 1) + f(n + 1); f(1)",
    )]);
    assert_says(&fixture.message(json!({"path": "app"})).await, "raise `bulkhead.render.timeout`");
}
