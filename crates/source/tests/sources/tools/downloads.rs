//! What a render takes from a Helm repository or a web server.

use std::path::Path;
use std::process::Command;

use axum::Router;
use axum::http::{StatusCode, Uri};
use bulkhead_sandbox::Program;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpListener;

use super::{CHART, VALUES_TEMPLATE, assert_says, names};
use crate::{Fixture, config_map};

/// Serves the files of a folder.
async fn serve(folder: &Path) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, folder) = (format!("http://{}", listener.local_addr().unwrap()), folder.to_owned());
    let file = async move |uri: Uri| {
        std::fs::read(folder.join(&uri.path()[1..])).map_err(|_| StatusCode::NOT_FOUND)
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(file)).into_future());
    url
}

/// A Helm repository with the chart `db`, whose one object is named after its version.
async fn repository() -> (TempDir, String) {
    let folder = TempDir::new().unwrap();
    let helm = |arguments: &[&str]| {
        let mut helm = Command::new(Program::Helm4.path().unwrap());
        assert!(helm.args(arguments).current_dir(&folder).output().unwrap().status.success());
    };
    let chart = folder.path().join("db");
    std::fs::create_dir_all(chart.join("templates")).unwrap();
    std::fs::write(chart.join("Chart.yaml"), CHART.replace("shop", "db")).unwrap();
    std::fs::write(chart.join("values.yaml"), "a: 1").unwrap();
    let template = config_map("{{ .Chart.Name }}-{{ .Chart.Version }}");
    std::fs::write(chart.join("templates/a.yaml"), template).unwrap();
    for version in ["1.0.0", "1.1.0", "2.0.0"] {
        helm(&["package", "db", "--version", version]);
    }
    helm(&["repo", "index", "."]);
    let url = serve(folder.path()).await;
    (folder, url)
}

#[tokio::test]
async fn a_chart_comes_from_a_helm_repository() {
    let ((_folder, url), fixture) = (repository().await, Fixture::with_tools(&[("a", "")]));
    let source = json!({"repoURL": url, "chart": "db", "targetRevision": "1.x"});
    assert_eq!(names(&fixture.objects(source).await), ["db-1.1.0"]);
    let chart = format!(
        "helmCharts: [{{name: db, repo: '{url}', version: 1.0.0}}, {{name: db, repo: '{url}'}}]"
    );
    fixture.commit(&[("app/kustomization.yaml", &chart)]);
    assert_eq!(names(&fixture.objects(json!({"path": "app"})).await), ["db-1.0.0", "db-2.0.0"]);
}

#[tokio::test]
async fn a_dependency_has_the_version_of_the_lock_while_that_fits() {
    let ((folder, url), fixture) = (repository().await, Fixture::with_tools(&[("a", "")]));
    let list = |version| {
        format!("dependencies: [{{name: db, version: '{version}', repository: '{url}'}}]")
    };
    let rendered = async || names(&fixture.objects(json!({"path": "."})).await).join(" ");
    fixture.commit(&[("Chart.yaml", &format!("{CHART}{}", list("^1")))]);
    assert_eq!(rendered().await, "db-1.1.0");
    fixture.commit(&[("Chart.lock", &list("1.0.0"))]);
    assert_eq!(rendered().await, "db-1.0.0");
    fixture.commit(&[("Chart.yaml", &format!("{CHART}{}", list(">=1.1.0")))]);
    assert_eq!(rendered().await, "db-2.0.0");
    let archive = std::fs::read(folder.path().join("db-1.1.0.tgz")).unwrap();
    fixture.repo.write("charts/db-1.1.0.tgz", archive).unwrap().commit("Vendor").unwrap();
    assert_eq!(rendered().await, "db-1.1.0");
}

#[tokio::test]
async fn a_file_is_downloaded_only_where_the_settings_and_the_project_allow() {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("install.yaml"), config_map("remote")).unwrap();
    std::fs::write(folder.path().join("values.yaml"), "a: 1").unwrap();
    let url = serve(folder.path()).await;
    let fixture = Fixture::with_tools(&[
        ("app/kustomization.yaml", &format!("resources: ['{url}/install.yaml']")),
        ("chart/Chart.yaml", CHART),
        ("chart/templates/a.yaml", VALUES_TEMPLATE),
    ]);
    let overlay = json!({"path": "app"});
    let chart =
        json!({"path": "chart", "helm": {"valueFiles": [format!("{url}/values.yaml?a=b")]}});
    assert_says(&fixture.message(overlay.clone()).await, "`helm.valuesFileSchemes`");

    fixture.set_up(&[("helm.valuesFileSchemes", "https, http")]);
    assert_eq!(names(&fixture.objects(overlay.clone()).await), ["remote"]);
    assert_eq!(fixture.objects(chart.clone()).await[0]["values"], json!({"a": 1}));
    for source in [overlay, chart] {
        let refusal = fixture.render(&fixture.app_of("other", "a", source)).await.unwrap_err();
        assert_says(&refusal.to_string(), "sourceRepos");
    }
}
