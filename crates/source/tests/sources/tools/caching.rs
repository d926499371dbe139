use std::time::Instant;

use bulkhead_api::Catalog;
use bulkhead_policy::Admitted;
use bulkhead_source::{ContentKey, Freshness};
use futures::future::join_all;
use serde_json::json;

use super::{CHART, VALUES_TEMPLATE, objects};
use crate::{Fixture, config_map, request};

/// Takes the apps to the newest commit as the controller does: it renders those whose key is not
/// the one that they had. Gives their indexes.
async fn follow(
    fixture: &Fixture,
    apps: &[Admitted],
    keys: &mut [Option<ContentKey>],
) -> Vec<usize> {
    let revisions = fixture.sources.resolve(&apps[0], Freshness::After(Instant::now())).await;
    let (revisions, mut rendered) = (revisions.unwrap(), Vec::new());
    for (index, (app, known)) in apps.iter().zip(keys).enumerate() {
        let key = fixture.sources.content_key(&request(app), &revisions).await.unwrap();
        if known.is_some() && key != *known {
            assert_eq!(
                Some(fixture.sources.render(&request(app), &revisions).await.unwrap().key),
                key
            );
            rendered.push(index);
        }
        *known = key;
    }
    rendered
}

#[tokio::test]
async fn of_a_thousand_apps_a_commit_renders_only_those_that_read_it() {
    let fixture = Fixture::with_tools(&[
        ("bases/common/kustomization.yaml", "resources: [a.yaml]"),
        ("bases/common/a.yaml", &config_map("a")),
        ("bases/rare/kustomization.yaml", "resources: [a.yaml]"),
        ("bases/rare/a.yaml", &config_map("a")),
    ]);
    let overlay = |index: usize| {
        let base = if index.is_multiple_of(400) { "rare" } else { "common" };
        fixture
            .repo
            .write(
                &format!("apps/{index}/kustomization.yaml"),
                format!("resources: [../../bases/{base}]"),
            )
            .unwrap();
        fixture.app(json!({"path": format!("apps/{index}")}))
    };
    let (apps, keys) = (&(0..1000).map(overlay).collect::<Vec<_>>(), &mut [None; 1000]);
    fixture.commit(&[]);
    follow(&fixture, apps, keys).await;

    fixture.commit(&[
        ("apps/7/kustomization.yaml", "resources: [../../bases/common]\nnamePrefix: x"),
        ("bases/common/README", "Nothing reads this."),
    ]);
    assert_eq!((follow(&fixture, apps, keys).await, fixture.sources.tool_runs()), (vec![7], 1));
    fixture.commit(&[("bases/rare/a.yaml", &config_map("b"))]);
    assert_eq!(
        (follow(&fixture, apps, keys).await, fixture.sources.tool_runs()),
        (vec![0, 400, 800], 4)
    );
}

#[tokio::test]
async fn the_revision_counts_only_where_it_is_used() {
    let fixture = Fixture::with_tools(&[
        ("Chart.yaml", CHART),
        ("templates/a.yaml", VALUES_TEMPLATE),
        (".helmignore", "docs/\n*.md"),
    ]);
    let app = |value| {
        fixture.app(json!({"path": ".", "helm": {"parameters": [{"name": "a", "value": value}]}}))
    };
    let (apps, keys) = ([app("$ARGOCD_APP_NAME"), app("at-$ARGOCD_APP_REVISION")], &mut [None; 2]);
    follow(&fixture, &apps, keys).await;
    let commit = fixture.commit(&[("docs/a.txt", ""), ("templates/README.md", "")]);
    assert_eq!(follow(&fixture, &apps, keys).await, [1]);
    let rendered = fixture.render(&apps[1]).await.unwrap();
    assert_eq!(objects(&rendered)[0]["values"]["a"], format!("at-{commit}"));
}

#[tokio::test]
async fn identical_renders_run_once() {
    let fixture = Fixture::with_tools(&[
        ("overlay/kustomization.yaml", "configMapGenerator: [{name: a}]"),
        ("chart/Chart.yaml", CHART),
        ("chart/templates/a.yaml", VALUES_TEMPLATE),
    ]);
    let chart = json!({"path": "chart", "helm": {"releaseName": "r"}});
    for (source, runs) in [(json!({"path": "overlay"}), 1), (chart, 2)] {
        let apps = ["a", "b", "c"].map(|name| fixture.app_of("team", name, source.clone()));
        let rendered = join_all(apps.iter().map(|app| fixture.render(app))).await;
        assert!(rendered.into_iter().all(|it| it.unwrap().manifests.len() == 1));
        assert_eq!(fixture.sources.tool_runs(), runs);
    }
    fixture.render(&fixture.app_of("other", "a", json!({"path": "overlay"}))).await.unwrap();
    assert_eq!(fixture.sources.tool_runs(), 2);
}

#[tokio::test]
async fn a_random_password_stays_the_same_and_stays_with_its_app() {
    let secret =
        config_map("a").replace("ConfigMap", "Secret") + "stringData: {a: x{{ randAlphaNum 20 }}}";
    let fixture =
        Fixture::with_tools(&[("chart/Chart.yaml", CHART), ("chart/templates/a.yaml", &secret)]);
    let password = async |team, name, hard| {
        let app =
            fixture.app_of(team, name, json!({"path": "chart", "helm": {"releaseName": "r"}}));
        let rendered = fixture.render_for(&app, &Catalog::default(), hard).await.unwrap();
        objects(&rendered)[0]["stringData"]["a"].to_string()
    };
    let first = password("team", "a", false).await;
    assert_ne!(password("team", "b", false).await, first);
    assert_ne!(password("other", "a", false).await, first);
    fixture.commit(&[("README", "")]);
    assert_eq!(password("team", "a", false).await, first);
    let second = password("team", "a", true).await;
    assert_ne!(second, first);
    assert_eq!(password("team", "a", false).await, second);
}

#[tokio::test]
async fn the_cache_drops_what_was_used_longest_ago() {
    let fixture = Fixture::with_tools(&[("kustomization.yaml", "configMapGenerator: [{name: a}]")]);
    fixture.set_up(&[("bulkhead.render.maxCacheSize", "8Ki")]);
    for (prefix, runs) in [("a", 1), ("b", 2), ("a", 2), ("c", 3), ("a", 3), ("b", 4)] {
        fixture.objects(json!({"path": ".", "kustomize": {"namePrefix": prefix}})).await;
        assert_eq!(fixture.sources.tool_runs(), runs, "{prefix}");
    }
}
