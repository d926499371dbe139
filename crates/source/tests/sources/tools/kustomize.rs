use std::process::Command;

use bulkhead_sandbox::Program;
use bulkhead_source::parse_manifests;
use serde_json::{Value, json};

use super::{CHART, VALUES_TEMPLATE, assert_says, names, objects};
use crate::{Fixture, config_map};

const DEPLOYMENT: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  template:
    spec:
      containers:
        - {name: a, image: 'a:1'}
        - {name: b, image: 'b:1'}
        - {name: c, image: 'host:5000/c:1'}
";
const COMPONENT: &str = "kind: Component\napiVersion: kustomize.config.k8s.io/v1alpha1\n";

/// What Kustomize builds from a checkout, after these edits.
fn by_hand(fixture: &Fixture, path: &str, edits: &[&str]) -> Vec<Value> {
    let run = |arguments: &str| {
        let mut command = Command::new(Program::Kustomize.path().unwrap());
        command.args(arguments.split(' ')).current_dir(fixture.repo.path().join(path));
        let output = command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    };
    edits.iter().for_each(|edit| drop(run(&format!("edit {edit}"))));
    let manifests = parse_manifests("by hand", &run("build")).unwrap();
    fixture.repo.git(&["checkout", "."]).unwrap();
    manifests.iter().map(|it| serde_json::from_slice(it.json.as_ref()).unwrap()).collect()
}

#[tokio::test]
async fn each_option_does_what_kustomize_edit_does() {
    let overlay = "
resources: [../base]
namePrefix: old-
images: [{name: b, newName: mirror/b, newTag: '2'}, {name: a, newTag: '2'}]
replicas: [{name: web, count: 2}]
commonLabels: {tier: old}
labels: [{pairs: {own: old}}, {pairs: {all: old}, includeSelectors: true}]
commonAnnotations: {note: old}
";
    let fixture = Fixture::with_tools(&[
        ("base/kustomization.yaml", "resources: [web.yaml]"),
        ("base/web.yaml", DEPLOYMENT),
        ("extra/kustomization.yaml", &format!("{COMPONENT}resources: [a.yaml]")),
        ("extra/a.yaml", &config_map("a")),
        ("app/kustomization.yaml", overlay),
    ]);
    let patch = r#"[{"op":"add","path":"/spec/paused","value":true}]"#;
    let add_patch = format!("add patch --kind Deployment --patch {patch}");
    let cases: &[(Value, &[&str])] = &[
        (
            json!({"namePrefix": "p-", "nameSuffix": "-s", "namespace": "n"}),
            &["set nameprefix p-", "set namesuffix -- -s", "set namespace n"],
        ),
        (
            json!({"images": ["b:3", "a=x/a", "host:5000/c=host:6000/c"]}),
            &["set image b:3 a=x/a host:5000/c=host:6000/c"],
        ),
        (
            json!({"images": ["b=*:3", "a=x/a:*", "host:5000/c@sha256:1"]}),
            &["set image b=*:3 a=x/a:* host:5000/c@sha256:1"],
        ),
        (
            json!({"images": ["a=b:$ARGOCD_APP_NAMESPACE", "host:5000/c=d:4@sha256:1"]}),
            &["set image a=b:team host:5000/c=d:4@sha256:1"],
        ),
        (json!({"replicas": [{"name": "web", "count": "0"}]}), &["set replicas web=0"]),
        (
            json!({"commonLabels": {"tier": "$ARGOCD_APP_NAMESPACE"}, "forceCommonLabels": true}),
            &["add label --force tier:team"],
        ),
        (
            json!({"commonLabels": {"x": "z"}, "labelWithoutSelector": true}),
            &["add label --without-selector x:z"],
        ),
        (
            json!({"commonLabels": {"own": "z", "all": "z"}, "labelWithoutSelector": true, "forceCommonLabels": true}),
            &["add label --without-selector --force own:z all:z"],
        ),
        (
            json!({"commonLabels": {"x": "z"}, "labelWithoutSelector": true, "labelIncludeTemplates": true}),
            &["add label --without-selector --include-templates x:z"],
        ),
        (
            json!({"commonAnnotations": {"note": "$A"}, "forceCommonAnnotations": true}),
            &["add annotation --force note:$A"],
        ),
        (
            json!({"commonAnnotations": {"x": "$ARGOCD_APP_NAME"}, "commonAnnotationsEnvsubst": true}),
            &["add annotation x:team_shop"],
        ),
        (
            json!({"components": ["../extra", "../absent"], "ignoreMissingComponents": true}),
            &["add component ../extra"],
        ),
        (json!({"patches": [{"patch": patch, "target": {"kind": "Deployment"}}]}), &[&add_patch]),
    ];
    for (options, edits) in cases {
        let objects = fixture.objects(json!({"path": "app", "kustomize": options})).await;
        assert_eq!(objects, by_hand(&fixture, "app", edits), "{options}");
    }
    for (options, expected) in [
        (json!({"commonLabels": {"tier": "new"}}), "set `forceCommonLabels`"),
        (json!({"commonAnnotations": {"note": "new"}}), "set `forceCommonAnnotations`"),
        (json!({"images": ["a"]}), "changes nothing"),
        (json!({"replicas": [{"name": "web", "count": "x"}]}), "must be a number"),
        (json!({"components": ["../absent"]}), "absent"),
        (json!({"version": "v9"}), "`kustomize.path.v9`"),
    ] {
        assert_says(&fixture.message(json!({"path": "app", "kustomize": options})).await, expected);
    }
}

#[tokio::test]
async fn every_kind_of_reference_is_followed() {
    let patch = |key: &str| format!("{}  labels: {{{key}: set}}\n", config_map("a"));
    let plugin = |name, path| {
        format!(
            "apiVersion: builtin\nkind: PatchTransformer\nmetadata:\n  name: {name}\npath: {path}\n"
        )
    };
    let kustomization = json!({
        "Resources": ["../link/inner", "linked.yaml"],
        "patches": [{"path": "p/1.yaml"}],
        "patchesStrategicMerge": ["p/2.yaml", patch("inline")],
        "patchesJson6902": [{"path": "p/3.yaml", "target": {"version": "v1", "kind": "ConfigMap", "name": "a"}}],
        "transformers": ["t.yaml", "../plugins", plugin("three", "p/6.yaml")],
        "configMapGenerator": [{"name": "c", "files": ["key=f/k1", "f/k2"], "envs": ["f/k3"]}],
        "secretGenerator": [{"name": "s", "files": ["f/k4"], "envs": ["f/k5"]}],
        "configurations": ["config.yaml"],
        "replacements": [{"path": "r.yaml"}],
    });
    let replacement = "{source: {name: a}, targets: [{select: {name: b}, fieldPaths: [data.x], options: {create: true}}]}";
    let fixture = Fixture::with_tools(&[
        ("app/kustomization.yaml", &kustomization.to_string()),
        ("deep/real/inner/kustomization.yaml", "resources: [../../base]"),
        ("deep/base/Kustomization", "resources: [a.yaml]"),
        ("deep/base/a.yaml", &config_map("a")),
        ("app/b.yaml", &config_map("b")),
        ("app/t.yaml", &plugin("one", "p/4.yaml")),
        ("plugins/kustomization.yml", "resources: [t.yaml]"),
        ("plugins/t.yaml", &plugin("two", "p/5.yaml")),
        ("app/p/3.yaml", "- {op: add, path: /immutable, value: true}"),
        ("app/config.yaml", "nameReference: []"),
        ("app/r.yaml", replacement),
    ]);
    for number in 1..=6 {
        fixture.repo.write(&format!("app/f/k{number}"), format!("K{number}=v")).unwrap();
        if number != 3 {
            fixture
                .repo
                .write(&format!("app/p/{number}.yaml"), patch(&format!("p{number}")))
                .unwrap();
        }
    }
    fixture
        .repo
        .symlink("link", "deep/real")
        .unwrap()
        .symlink("app/linked.yaml", "b.yaml")
        .unwrap();
    fixture.commit(&[]);
    assert_eq!(fixture.objects(json!({"path": "app"})).await, by_hand(&fixture, "app", &[]));
}

#[tokio::test]
async fn build_options_apply_but_never_lead_outside() {
    let fixture = Fixture::with_tools(&[
        ("app/kustomization.yaml", "resources: [../a.yaml]"),
        ("above/kustomization.yaml", "resources: [../../a.yaml]"),
        ("absolute/kustomization.yaml", "configMapGenerator: [{name: a, files: [/a.yaml]}]"),
        ("a.yaml", &config_map("a")),
    ]);
    assert_says(
        &fixture.message(json!({"path": "app"})).await,
        "'a.yaml' is not in or below 'app'",
    );
    fixture.set_up(&[("kustomize.buildOptions", "--load-restrictor LoadRestrictionsNone")]);
    assert_eq!(names(&fixture.objects(json!({"path": "app"})).await), ["a"]);
    for path in ["above", "absolute"] {
        assert_says(&fixture.message(json!({"path": path})).await, "leads out of the repository");
    }
}

#[tokio::test]
async fn a_remote_base_is_fetched_only_where_the_project_allows() {
    let remote = Fixture::with_tools(&[
        ("deploy/kustomization.yaml", "resources: [../base]"),
        ("base/kustomization.yaml", "resources: [a.yaml]"),
        ("base/a.yaml", &config_map("first")),
    ]);
    remote.repo.tag("v1").unwrap();
    remote.commit(&[("base/a.yaml", &config_map("second"))]);
    let url = remote.repo.url();
    let fixture = Fixture::with_tools(&[
        ("pinned/kustomization.yaml", &format!("resources: ['{url}//deploy?ref=v1']")),
        ("latest/kustomization.yaml", &format!("resources: ['{url}//deploy']")),
    ]);
    let closed = fixture.app_of("other", "shop", json!({"path": "pinned"}));
    assert_says(&fixture.render(&closed).await.unwrap_err().to_string(), "sourceRepos");
    assert_eq!(remote.repo.requests(), 0);

    assert_eq!(names(&fixture.objects(json!({"path": "pinned"})).await), ["first"]);
    assert_eq!(names(&fixture.objects(json!({"path": "latest"})).await), ["second"]);
    assert!(fixture.render(&closed).await.is_err(), "the cache serves no one else");
    remote.commit(&[("base/a.yaml", &config_map("third"))]);
    fixture.commit(&[("README", "")]);
    assert_eq!(names(&fixture.objects(json!({"path": "latest"})).await), ["third"]);
}

#[tokio::test]
async fn helm_charts_are_inflated() {
    let chart = "{name: shop, releaseName: r, valuesFile: prod.yaml, valuesInline: {b: 2}}";
    let fixture = Fixture::with_tools(&[
        (
            "app/kustomization.yaml",
            &format!("helmGlobals: {{chartHome: ../charts}}\nhelmCharts: [{chart}]"),
        ),
        ("app/prod.yaml", "a: 1"),
        ("charts/shop/Chart.yaml", CHART),
        (
            "charts/shop/templates/a.yaml",
            &format!("{VALUES_TEMPLATE}kube: {{{{ .Capabilities.KubeVersion.Version }}}}"),
        ),
    ]);
    let app = fixture.app(json!({"path": "app", "kustomize": {"kubeVersion": "1.30.1"}}));
    let object = &objects(&fixture.render(&app).await.unwrap())[0];
    assert_eq!((&object["values"], &object["kube"]), (&json!({"a": 1, "b": 2}), &json!("v1.30.1")));
}

#[tokio::test]
async fn no_value_of_a_secret_shows_in_an_error() {
    let secret = "apiVersion: v1\nkind: Secret\nstringData: {password: hunter-two}\n";
    let patch = json!({"patches": [{"patch": format!("{secret}metadata: {{name: a}}\n- broken")}]});
    let fixture = Fixture::with_tools(&[
        ("nameless/kustomization.yaml", "resources: [a.yaml]"),
        ("nameless/a.yaml", secret),
        ("literal/kustomization.yaml", "secretGenerator: [{name: a, literals: [hunter-two]}]"),
        (
            "twice/kustomization.yaml",
            "secretGenerator: [{name: a, literals: [a=hunter-two, a=hunter-one]}]",
        ),
        ("patch/kustomization.yaml", &patch.to_string()),
    ]);
    for (path, expected) in [
        ("nameless", "missing metadata.name"),
        ("literal", "invalid literal source"),
        ("twice", "illegally repeats the key"),
        ("patch", "unable to parse"),
    ] {
        let message = fixture.message(json!({"path": path})).await;
        assert_says(&message, expected);
        assert!(!message.contains("hunter") && !message.contains("aHVudGVy"), "{message}");
    }
}
