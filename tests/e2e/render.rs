//! `bulkhead render`, which needs no cluster.

use std::process::{Command, Output};

use bulkhead_sandbox::{GitServer, Program, Repo};
use serde_json::{Value, json};

const CODE: &str = "[
    {apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: importstr '../name'}},
    {apiVersion: 'v1', kind: 'Namespace', metadata: {name: std.extVar('revision')}},
]";

/// Renders the app `team/shop` with this source.
fn render(repo: &Repo, mut source: Value, arguments: &[&str]) -> Output {
    source["repoURL"] = repo.url().into();
    let app = json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"namespace": "team", "name": "shop"},
        "spec": {"project": "team", "source": source, "destination": {"name": "far", "namespace": "web"}},
    });
    repo.write("application.yaml", app.to_string()).unwrap();
    let helm = Program::Helm4.path().unwrap();
    let folders = std::env::var("PATH").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_bulkhead"));
    command.env("PATH", format!("{}:{folders}", helm.parent().unwrap().display()));
    command.args(["render", "application.yaml"]).args(arguments);
    command.current_dir(repo.path()).output().unwrap()
}

fn objects(output: &Output) -> Vec<Value> {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let manifests = bulkhead_source::parse_manifests("output", &output.stdout).unwrap();
    manifests.iter().map(|manifest| serde_json::from_slice(&manifest.json).unwrap()).collect()
}

#[test]
fn it_prints_marked_objects_from_the_repository_or_from_a_folder() {
    let repo = GitServer::shared().repo("render-jsonnet").unwrap();
    repo.write("app/main.jsonnet", CODE).unwrap().write("name", "pushed").unwrap();
    let commit = repo.commit("Add").unwrap();
    repo.write("name", "edited").unwrap();
    let variables = json!([{"name": "revision", "value": "$ARGOCD_APP_REVISION"}]);
    let source = json!({"path": "app", "directory": {"jsonnet": {"extVars": variables}}});

    let local = objects(&render(&repo, source.clone(), &["--repo", "."]));
    assert_eq!(repo.requests(), 0);
    let [map, namespace] = [0, 1].map(|index| &local[index]["metadata"]);
    assert_eq!(
        map["annotations"]["argocd.argoproj.io/tracking-id"],
        "team_shop:/ConfigMap:web/edited"
    );
    assert_eq!((&map["namespace"], &namespace["namespace"]), (&json!("web"), &Value::Null));
    assert_eq!(namespace["name"], commit);
    assert_eq!(objects(&render(&repo, source, &[]))[0]["metadata"]["name"], "pushed");
}

#[test]
fn it_finds_helm_on_the_path_and_prints_nothing_on_an_error() {
    let repo = GitServer::shared().repo("render-helm").unwrap();
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Capabilities.KubeVersion.Version }}";
    repo.write("chart/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0").unwrap();
    repo.write("chart/templates/a.yaml", template).unwrap();
    let arguments = ["--repo", ".", "--kube-version", "1.30.1"];
    let rendered = objects(&render(&repo, json!({"path": "chart"}), &arguments));
    assert_eq!(rendered[0]["metadata"]["name"], "v1.30.1");

    repo.symlink("chart/values.yaml", "../../values.yaml").unwrap();
    let failed = render(&repo, json!({"path": "chart"}), &arguments);
    assert!(!failed.status.success() && failed.stdout.is_empty());
    assert!(String::from_utf8_lossy(&failed.stderr).contains("leads out of the repository"));
}
