use std::process::Command;

use bulkhead_api::{Catalog, GroupKind, KindInfo};
use bulkhead_sandbox::Program;
use serde_json::json;

use super::{CHART, VALUES_TEMPLATE, assert_says, names, objects};
use crate::{Fixture, admit, config_map};

fn chart(more: &[(&str, &str)]) -> Fixture {
    let chart = [("chart/Chart.yaml", CHART), ("chart/templates/values.yaml", VALUES_TEMPLATE)];
    Fixture::with_tools(&[&chart, more].concat())
}

#[tokio::test]
async fn values_rank_as_in_argo_cd_under_both_versions() {
    let fixture = chart(&[
        ("chart/values.yaml", "{a: chart, b: chart, c: chart, d: chart, e: chart}"),
        ("chart/one,1.yaml", "{b: one, c: one, d: one, e: one}"),
        ("shared/team.yaml", "{c: two, d: two, e: two}"),
        ("chart/note.txt", "from a file"),
    ]);
    for version in ["v3", "v4"] {
        let helm = json!({
            "version": version,
            "valueFiles": ["one,1.yaml", "/shared/$ARGOCD_APP_NAMESPACE.yaml", "absent.yaml"],
            "ignoreMissingValueFiles": true,
            "values": "ignored: true",
            "valuesObject": {"d": "object", "e": "object"},
            "parameters": [
                {"name": "e", "value": "a,b"},
                {"name": "list", "value": "{1,2}"},
                {"name": "text", "value": "1", "forceString": true},
                {"name": "app", "value": "$ARGOCD_APP_NAME"},
            ],
            "fileParameters": [{"name": "note", "path": "note.txt"}],
        });
        let expected = json!({
            "a": "chart", "b": "one", "c": "two", "d": "object", "e": "a,b",
            "list": [1, 2], "text": "1", "app": "team_shop", "note": "from a file",
        });
        let objects = fixture.objects(json!({"path": "chart", "helm": helm})).await;
        assert_eq!((names(&objects), &objects[0]["values"]), (vec!["shop"], &expected));
    }
}

#[tokio::test]
async fn a_pattern_gives_way_to_a_file_that_is_named() {
    let fixture = chart(&[
        ("env/a.yaml", "{x: a, w: a, z: a}"),
        ("env/z.yaml", "{x: z, w: z, z: z}"),
        ("env/deep/b.yaml", "{w: b, z: b}"),
        ("env/deep/c.yaml", "{z: c}"),
    ]);
    let helm = json!({"valueFiles": ["../env/deep/c.yaml", "../env/**/*.yaml"]});
    let objects = fixture.objects(json!({"path": "chart", "helm": helm})).await;
    assert_eq!(objects[0]["values"], json!({"x": "z", "w": "b", "z": "b"}));
}

#[tokio::test]
async fn the_release_and_the_capabilities_come_from_the_destination_unless_set() {
    let template = r#"{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, seen: "{{ .Release.Name }}
        {{ .Release.Namespace }} {{ .Capabilities.KubeVersion }} {{ .Capabilities.APIVersions.Has "x.io/v1/Widget" }}
        {{ .Capabilities.APIVersions.Has "y.io/v1" }} {{ .Capabilities.HelmVersion.Version | trunc 2 }}"}"#;
    let template =
        template.replacen('{', "# flow\n{", 1).replace("KubeVersion", "KubeVersion.Version");
    let fixture = chart(&[("chart/templates/values.yaml", &template)]);
    let widget = GroupKind { group: "x.io".into(), kind: "Widget".into() };
    let kinds = [(widget, KindInfo { versions: vec!["v1".into()], ..KindInfo::default() })].into();
    let catalog = Catalog { server_version: "v1.31.2-eks-1".into(), kinds, ..Catalog::default() };
    let set = json!({
        "releaseName": "r", "namespace": "n", "kubeVersion": "1.29.0", "apiVersions": ["y.io/v1"], "version": "v3",
    });
    for (helm, expected) in
        [(json!({}), "shop team v1.31.2 true false v4"), (set, "r n v1.29.0 false true v3")]
    {
        let app = fixture.app(json!({"path": "chart", "helm": helm}));
        let rendered = fixture.render_for(&app, &catalog, false).await.unwrap();
        assert_eq!(objects(&rendered)[0]["seen"], expected);
        assert_eq!(rendered.manifests[0].origin, "shop/templates/values.yaml:2");
    }
}

#[tokio::test]
async fn crds_tests_and_the_schema_can_be_skipped() {
    let test = config_map("test") + "  annotations: {helm.sh/hook: test}\n";
    let fixture =
        chart(&[("chart/crds/a.yaml", &config_map("crd")), ("chart/templates/test.yaml", &test)]);
    assert_eq!(names(&fixture.objects(json!({"path": "chart"})).await), ["crd", "shop", "test"]);
    fixture.commit(&[("chart/values.schema.json", r#"{"required": ["size"]}"#)]);
    assert_says(&fixture.message(json!({"path": "chart"})).await, "size");
    let helm = json!({"skipCrds": true, "skipTests": true, "skipSchemaValidation": true});
    assert_eq!(names(&fixture.objects(json!({"path": "chart", "helm": helm})).await), ["shop"]);
}

#[tokio::test]
async fn text_at_the_end_of_a_document_keeps_its_line_break() {
    let text = config_map("a") + "data:\n  text: |\n    line\n";
    let fixture =
        chart(&[("chart/templates/a.yaml", &text), ("chart/templates/values.yaml", &text)]);
    for object in fixture.objects(json!({"path": "chart"})).await {
        assert_eq!(object["data"]["text"], "line\n");
    }
}

#[tokio::test]
async fn helmignore_leaves_out_what_helm_does() {
    let template = config_map("a") + "files: {{ range $name, $_ := .Files }}{{ $name }},{{ end }}";
    let fixture =
        chart(&[("chart/templates/values.yaml", &template), ("chart/templates/.swap", "{{")]);
    for path in ["a.md", "top", "deep/top", "deep/a.md", "deep/b.txt", "ci/a", "other/ci"] {
        fixture.repo.write(&format!("chart/{path}"), "").unwrap();
    }
    for rules in ["*.md\n/top\r\nci/\n# deep\n", " deep/*.txt \n.helmignore", "![Ctvd]*"] {
        fixture.commit(&[("chart/.helmignore", rules)]);
        let mut helm = Command::new(Program::Helm4.path().unwrap());
        let by_hand = helm.args(["template", "chart"]).current_dir(fixture.repo.path()).output();
        let by_hand = String::from_utf8(by_hand.unwrap().stdout).unwrap();
        let objects = fixture.objects(json!({"path": "chart"})).await;
        assert_says(&by_hand, &format!("files: {}\n", objects[0]["files"].as_str().unwrap()));
    }
}

#[tokio::test]
async fn another_source_lends_its_value_files() {
    let (fixture, lender) = (chart(&[]), Fixture::with_tools(&[("env/prod.yaml", "size: 3")]));
    let app = |file| {
        admit(&[
            json!({"repoURL": fixture.repo.url(), "path": "chart", "helm": {"valueFiles": [file]}}),
            json!({"repoURL": lender.repo.url(), "ref": "values"}),
        ])
    };
    let rendered = fixture.render(&app("$values/env/prod.yaml")).await.unwrap();
    assert_eq!(objects(&rendered)[0]["values"], json!({"size": 3}));
    for (file, expected) in [
        ("$value/env/prod.yaml", "must have `ref: value`"),
        ("$values/../prod.yaml", "leads out of the repository"),
    ] {
        assert_says(&fixture.render(&app(file)).await.unwrap_err().to_string(), expected);
    }
}

#[tokio::test]
async fn the_repository_overrides_options_but_not_the_place() {
    let fixture = chart(&[
        ("chart/.argocd-source.yaml", "path: other\nhelm: {releaseName: all, values: 'a: 1'}"),
        ("chart/.argocd-source-team_shop.yaml", "helm: {releaseName: own}"),
    ]);
    let helm = json!({"releaseName": "spec", "parameters": [{"name": "b", "value": "2"}]});
    let objects = fixture.objects(json!({"path": "chart", "helm": helm})).await;
    assert_eq!((names(&objects), &objects[0]["values"]), (vec!["own"], &json!({"a": 1, "b": 2})));
    fixture.commit(&[("chart/.argocd-source.yaml", "helm: {parameters: 1}")]);
    assert_says(&fixture.message(json!({"path": "chart"})).await, ".argocd-source.yaml: ");
}

#[tokio::test]
async fn dependencies_come_from_the_repository_or_an_allowed_one() {
    let depends = |on: &str| {
        format!("{CHART}dependencies: [{{name: db, version: 1.0.0, repository: '{on}'}}]")
    };
    let db = CHART.replace("shop", "db");
    let fixture = chart(&[
        ("chart/Chart.yaml", &depends("file://../db")),
        ("db/Chart.yaml", &db),
        ("db/templates/a.yaml", &config_map("db")),
    ]);
    let app = fixture.app_of("team", "shop", json!({"path": "chart"}));
    assert_eq!(names(&objects(&fixture.render(&app).await.unwrap())), ["db", "shop"]);

    let other = Fixture::new();
    fixture.commit(&[("chart/Chart.yaml", &depends(other.repo.url()))]);
    assert_says(&fixture.render(&app).await.unwrap_err().to_string(), "sourceRepos");
    fixture.repo.symlink("chart/charts/vendored", "../../db").unwrap().commit("Vendor").unwrap();
    assert_eq!(names(&objects(&fixture.render(&app).await.unwrap())), ["db", "shop"]);
    assert_eq!(other.repo.requests(), 0);
}

#[tokio::test]
async fn bad_input_is_named_with_its_remedy() {
    let fixture = chart(&[
        ("broken.yaml", "a: [1\n"),
        ("typo/Chart.yaml", CHART),
        ("typo/templates/a.yaml", "\n{{ .Values.a.b }}"),
        ("linked/Chart.yaml", CHART),
    ]);
    fixture
        .repo
        .symlink("linked/values.yaml", "../../values.yaml")
        .unwrap()
        .commit("Link")
        .unwrap();
    let with = |helm| json!({"path": "chart", "helm": helm});
    for (source, expected) in [
        (json!({"path": "typo"}), "shop/templates/a.yaml:2"),
        (json!({"path": "linked"}), "leads out of the repository"),
        (with(json!({"valueFiles": ["a.yaml"]})), "chart/a.yaml: there is no such value file"),
        (with(json!({"valueFiles": ["*.yml"]})), "ignoreMissingValueFiles"),
        (with(json!({"valueFiles": ["../broken.yaml"]})), "failed to parse broken.yaml"),
        (with(json!({"valueFiles": ["../../a.yaml"]})), "leads out of the repository"),
        (with(json!({"valueFiles": ["file:///a.yaml"]})), "https"),
        (
            with(json!({"valueFiles": ["http://127.0.0.1:1/a.yaml"]})),
            "`helm.valuesFileSchemes` does not allow",
        ),
        (with(json!({"values": "a: [1"})), "failed to parse helm.values"),
        (with(json!({"fileParameters": [{"name": "a=b,c", "path": "Chart.yaml"}]})), "`=` or `,`"),
        (with(json!({"version": "v2"})), "`v3` or `v4`"),
        (with(json!({"kubeVersion": "new"})), "`kubeVersion`"),
    ] {
        assert_says(&fixture.message(source).await, expected);
    }
    for (key, value, expected) in [
        ("bulkhead.helm.path", "no-helm", "no program `no-helm`; an administrator must install"),
        ("helm.enable", "false", "`helm.enable` turns off"),
        ("bulkhead.render.maxOutput", "10", "raise `bulkhead.render.maxOutput`"),
        ("bulkhead.render.maxDisk", "10", "raise `bulkhead.render.maxDisk`"),
    ] {
        fixture.set_up(&[(key, value)]);
        assert_says(&fixture.message(json!({"path": "chart"})).await, expected);
    }
}

#[tokio::test]
async fn a_chart_that_runs_away_is_stopped() {
    let spin = "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}";
    // It holds on to the memory, so that it cannot end between two looks at it.
    let hoard = format!("{{{{ $text := repeat 900000000 \"a\" }}}}{spin}{{{{ len $text }}}}");
    let fixture = chart(&[
        ("slow/Chart.yaml", CHART),
        ("slow/templates/a.yaml", spin),
        ("large/Chart.yaml", CHART),
        ("large/templates/a.yaml", &hoard),
    ]);
    fixture.set_up(&[("bulkhead.render.timeout", "200ms")]);
    assert_says(&fixture.message(json!({"path": "slow"})).await, "raise `bulkhead.render.timeout`");
    fixture.set_up(&[("bulkhead.render.maxMemory", "512Mi")]);
    assert_says(
        &fixture.message(json!({"path": "large"})).await,
        "raise `bulkhead.render.maxMemory`",
    );
}

#[tokio::test]
async fn no_value_shows_in_an_error() {
    let fail = r#"{{ fail (printf "bad: %v %v %v %v %v" .Values.a .Values.b (b64enc .Values.b) .Values.c .Values.d) }}"#;
    let fixture = chart(&[
        ("chart/templates/values.yaml", fail),
        ("chart/values.yaml", "{a: hunter-a, folder: templates}"),
        ("chart/prod.yaml", "b: hunter-b"),
    ]);
    let parameters = json!([{"name": "d", "value": "hunter"}]);
    let helm = json!({"valueFiles": ["prod.yaml"], "values": "c: 12345", "parameters": parameters});
    let message = fixture.message(json!({"path": "chart", "helm": helm})).await;
    assert_says(&message, "(shop/templates/values.yaml:1:3): bad: *** *** *** *** ***\n");
}

#[tokio::test]
async fn no_value_shows_in_the_forms_that_templates_give_it() {
    let parts = "(list .Values.pin (toJson .Values.a) (urlquery .Values.a) (toYaml .Values.b) \
                 (fromYaml .Values.file).key .Values.c)";
    let fail = format!("{{{{ fail (print \"bad: \" (join \" \" {parts})) }}}}");
    let fixture = chart(&[("chart/templates/values.yaml", &fail)]);
    let values = "pin: 73194628\na: hun&ter<a\nb: \"*hun'ter\"\nfile: |\n  key: hunter-f\n";
    let helm = json!({"values": values, "parameters": [{"name": "c", "value": "hu,nt,er"}]});
    let message = fixture.message(json!({"path": "chart", "helm": helm})).await;
    assert_says(&message, "bad: *** \"***\" *** '***' *** ***\n");
}
