//! Which files an app reads, and its key.

use bulkhead_source::{Feature, FileProblem, SourceError, SourceType};
use serde_json::json;

use crate::{Fixture, admit, config_map};

fn problem(error: SourceError) -> (String, FileProblem) {
    let SourceError::File { path, problem } = error else { panic!("{error}") };
    (path, problem)
}

#[tokio::test]
async fn recurse_include_and_exclude_choose_the_files() {
    let files = ["app/a.yaml", "app/b.yml", "app/c.txt", "app/env/prod.json", "other/d.yaml"];
    let fixture = Fixture::with_manifests(&files);
    let [a, b, c, prod, _] = files;
    for (directory, expected) in [
        (json!({}), vec![a, b]),
        (json!({"recurse": true}), vec![a, b, prod]),
        (json!({"recurse": true, "include": "*.json"}), vec![prod]),
        (json!({"recurse": true, "include": "{a.yaml,env/*}", "exclude": "*prod*"}), vec![a]),
        (json!({"include": "*.txt"}), vec![]),
        (json!({"include": "*.txt", "disableExtensionFilter": true}), vec![c]),
    ] {
        let expected: Vec<_> = expected.iter().map(|path| format!("{path}:1")).collect();
        let origins = fixture.origins(json!({"path": "./app/", "directory": directory})).await;
        assert_eq!(origins, expected, "{directory}");
    }
}

#[tokio::test]
async fn a_wrong_field_is_an_error_and_never_an_empty_render() {
    let fixture = Fixture::with_manifests(&["app/a.yaml"]);
    for (source, expected) in [
        (json!({"path": "ap"}), "there is no folder `ap`"),
        (json!({"path": "app/a.yaml"}), "there is no folder `app/a.yaml`"),
        (json!({"path": "app/../.."}), "leads out of the repository"),
        (json!({"path": "/app"}), "leads out of the repository"),
        (json!({}), "`path`"),
        (json!({"path": "app", "directory": {"include": "[a"}}), "`directory.include`"),
        (json!({"path": "app", "directory": {"recurse": true}, "plugin": {}}), "keep one"),
    ] {
        let error = fixture.failure(source).await.to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn a_tool_that_is_missing_is_named() {
    let fixture = Fixture::with_manifests(&[
        "plain/a.yaml",
        "chart/Chart.yaml",
        "overlay/kustomization.yml",
        "jsonnet/a.jsonnet",
        "overridden/.argocd-source-team_shop.yaml",
    ]);
    let link = format!("160000,{},vendor/module", "1".repeat(40));
    fixture.repo.git(&["update-index", "--add", "--cacheinfo", &link]).unwrap();
    fixture.repo.git(&["commit", "--message", "Add a submodule"]).unwrap();
    for (source, expected) in [
        (json!({"path": "vendor/module/app"}), Feature::Submodules),
        (json!({"path": "vendor", "directory": {"recurse": true}}), Feature::Submodules),
    ] {
        match fixture.failure(source.clone()).await {
            SourceError::Unsupported { feature, .. } => assert_eq!(feature, expected, "{source}"),
            error => panic!("{source}: {error}"),
        }
    }
}

#[tokio::test]
async fn several_sources_render_in_order_or_not_at_all() {
    let (one, two) = (Fixture::with_manifests(&["a/a.yaml"]), Fixture::with_manifests(&["b.yaml"]));
    let sources = [
        json!({"repoURL": two.repo.url(), "path": "."}),
        json!({"repoURL": two.repo.url(), "ref": "values"}),
        json!({"repoURL": one.repo.url(), "path": "a"}),
    ];
    let app = admit(&sources);
    let rendered = one.render(&app).await.unwrap();
    let origins: Vec<_> = rendered.manifests.iter().map(|m| (&*m.origin, m.source_index)).collect();
    assert_eq!(origins, [("b.yaml:1", 0), ("a/a.yaml:1", 2)]);
    let directory = Some(SourceType::Directory);
    assert_eq!(rendered.source_types, [directory, None, directory]);

    one.repo.remove("a").unwrap().commit("Remove a").unwrap();
    assert!(matches!(one.render(&app).await, Err(SourceError::UnknownPath { .. })));
}

#[tokio::test]
async fn the_key_moves_with_the_files_read_and_with_nothing_else() {
    let fixture = Fixture::with_manifests(&["app/a.yaml", "base/shared.yaml"]);
    fixture.repo.symlink("app/link.yaml", "../base/shared.yaml").unwrap();
    fixture.commit(&[]);
    let app = fixture.app(json!({"path": "app"}));
    let mut key = fixture.render(&app).await.unwrap().key;
    for (path, is_read) in [
        ("other/a.yaml", false),
        ("app/README.md", false),
        ("app/below/a.yaml", false),
        ("app/a.yaml", true),
        ("app/new.yaml", true),
        ("base/shared.yaml", true),
    ] {
        fixture.commit(&[(path, &config_map("changed"))]);
        let before = std::mem::replace(&mut key, fixture.render(&app).await.unwrap().key);
        assert_eq!(key != before, is_read, "{path}");
    }
}

#[tokio::test]
async fn symlinks_work_inside_the_repository_only() {
    let fixture = Fixture::with_manifests(&["base/a.yaml"]);
    fixture.repo.symlink("current", "base").unwrap().symlink("base/root", "..").unwrap();
    fixture.repo.symlink("app/link.yaml", "../current/a.yaml").unwrap();
    fixture.commit(&[]);
    let recursive = json!({"path": "current", "directory": {"recurse": true}});
    assert_eq!(fixture.origins(recursive).await, ["base/a.yaml:1"]);
    assert_eq!(fixture.origins(json!({"path": "app"})).await, ["app/link.yaml:1"]);
    for (target, expected) in [
        ("/outside.yaml", FileProblem::LeavesRepository),
        ("../../outside.yaml", FileProblem::LeavesRepository),
        ("../base/root/../outside.yaml", FileProblem::LeavesRepository),
        ("link.yaml", FileProblem::LinkLoop),
        ("gone.yaml", FileProblem::DanglingLink),
    ] {
        fixture.repo.symlink("app/link.yaml", target).unwrap().commit("Relink").unwrap();
        let error = fixture.failure(json!({"path": "app"})).await;
        assert_eq!(problem(error), ("app/link.yaml".into(), expected), "{target}");
    }
}

#[tokio::test]
async fn too_much_input_or_output_is_refused() {
    let fixture = Fixture::new();
    fixture.configure("reposerver.max.combined.directory.manifests.size", "1k");
    let padded = format!("{}#{}\n", config_map("a"), "x".repeat(600));
    let copies = format!("{}a: &a {}\nb: [{}]", config_map("a"), "x".repeat(500), "*a, ".repeat(9));
    let bomb = (1..10).fold("a0: &a0 x\n".to_owned(), |text, level| {
        format!("{text}a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9))
    });
    fixture.commit(&[
        ("large/a.yaml", &padded),
        ("large/b.yaml", &padded),
        ("copies/a.yaml", &copies),
        ("bomb/a.yaml", &bomb),
    ]);
    let failure = |path| fixture.failure(json!({"path": path}));
    assert_eq!(
        problem(failure("large").await),
        ("large/b.yaml".into(), FileProblem::TooLarge(1000))
    );
    assert_eq!(problem(failure("copies").await).1, FileProblem::TooMuchOutput(4000));
    assert!(failure("bomb").await.to_string().contains("aliases expand"));
}

#[tokio::test]
async fn a_small_repository_of_a_billion_paths_is_refused() {
    let fixture = Fixture::with_manifests(&["a.txt"]);
    let git = |arguments: &[&str]| fixture.repo.git(arguments).unwrap();
    let mut tree = git(&["write-tree"]);
    for _ in 0..30 {
        let id = gix_hash::ObjectId::from_hex(tree.as_bytes()).unwrap();
        let twice = [b"40000 a\0", id.as_bytes(), b"40000 b\0", id.as_bytes()].concat();
        fixture.repo.write("tree", twice).unwrap();
        tree = git(&["hash-object", "-w", "-t", "tree", "tree"]);
    }
    git(&["update-ref", "HEAD", &git(&["commit-tree", "-m", "Nest", &tree])]);
    let error = fixture.failure(json!({"path": ".", "directory": {"recurse": true}})).await;
    assert_eq!(problem(error).1, FileProblem::TooManyEntries(100_000));
}
