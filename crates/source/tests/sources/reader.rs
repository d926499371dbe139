//! Files as people save them.

use bulkhead_source::{Feature, SourceError, parse_manifests};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::{Fixture, config_map};

fn objects(bytes: impl AsRef<[u8]>) -> Vec<Value> {
    let manifests = parse_manifests("inline", bytes.as_ref()).unwrap();
    manifests.iter().map(|manifest| serde_json::from_slice(&manifest.json).unwrap()).collect()
}

#[test]
fn line_ends_boms_and_empty_documents_change_nothing() {
    let clean =
        format!("{}data:\n  text: |\n    é\n    two\n---\n{}", config_map("a"), config_map("b"));
    let marked = format!("\u{feff}{clean}");
    let saved: [Vec<u8>; 5] = [
        clean.replace('\n', "\r\n").into(),
        format!("---\n# nothing\n---\n{clean}---\n\n---").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
    ];
    assert_eq!(objects(&clean)[0]["data"]["text"], "é\ntwo\n");
    for bytes in saved {
        assert_eq!(objects(bytes), objects(&clean));
    }
}

#[test]
fn lists_give_their_items() {
    let typed =
        json!({"apiVersion": "v1", "kind": "SecretList", "items": [{"metadata": {"name": "a"}}]});
    let empty = json!({"apiVersion": "v1", "kind": "RoleList", "items": null});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [typed, empty]});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}});
    assert_eq!(objects(list.to_string()), [secret]);
}

#[test]
fn inline_text_must_be_manifests() {
    let error = parse_manifests("inline", b"replicas: 2").unwrap_err().to_string();
    assert!(error.starts_with("inline:1: `apiVersion` is missing"), "{error}");
}

#[tokio::test]
async fn files_not_meant_for_kubernetes_are_skipped() {
    let fixture = Fixture::with_manifests(&["app/real.yaml"]);
    fixture.commit(&[
        ("app/values.yaml", "kind: DaemonSet\nreplicas: 2\n"),
        ("app/openapi.json", r#"{"openapi": "3.0.0"}"#),
        ("app/playbook.yml", "- hosts: all\n"),
        ("app/template.yaml", "{{ if .x }}\n  : ["),
        ("app/comments.yaml", "# apiVersion: v1\n# kind: Secret\n"),
        ("app/empty.yaml", ""),
        ("app/marked.yaml", "# +argocd:skip-file-rendering\napiVersion: v1\nkind: ["),
        ("app/README.md", &config_map("example")),
    ]);
    assert_eq!(fixture.origins(json!({"path": "app"})).await, ["app/real.yaml:1"]);
}

#[tokio::test]
async fn a_broken_manifest_names_its_line_and_no_value() {
    let fixture = Fixture::with_manifests(&["app/good.yaml"]);
    let secret = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: db\nstringData:\n";
    let cases: [(Vec<u8>, &str); 12] = [
        (format!("{secret}  a: hunter2: x\n").into(), ":6: "),
        (format!("{secret}  a: *hunter2\n").into(), ":6: "),
        (format!("{secret}  a: !!int hunter2\n").into(), ":6: "),
        ([secret.as_bytes(), b"  a: hunter2\xe9\n"].concat(), ":6: the text is not UTF-8"),
        (secret.encode_utf16().flat_map(u16::to_le_bytes).collect(), ":1: the text is not UTF-8"),
        (secret.replace("kind", "knd").into(), ":1: `kind` is missing"),
        (secret.replace("apiVersion", "apiversion").into(), ":1: `apiVersion` is missing"),
        (secret.replace("db", "123").into(), ":1: `metadata.name` must be text"),
        (format!("{secret}---\npassword: hunter2\n").into(), ":7: `apiVersion` is missing"),
        (b"apiVersion: v1\nitems: []".into(), ":1: `kind` is missing"),
        (b"- {apiVersion: v1, kind: Secret}".into(), ":1: a manifest must be a mapping"),
        (b"{\"apiVersion\": \"v1\",\n\"kind\": \"Secret\", \"a\": \"hunter2".into(), ":2: "),
    ];
    for (content, expected) in cases {
        fixture.repo.write("app/bad.yaml", content).unwrap();
        fixture.commit(&[]);
        let error = fixture.failure(json!({"path": "app"})).await;
        let text = error.to_string();
        assert!(text.starts_with(&format!("app/bad.yaml{expected}")), "{text} for {expected}");
        assert!(!format!("{error:?}").contains("hunter2") && !error.is_transient(), "{error:?}");
    }
}

#[tokio::test]
async fn an_lfs_pointer_is_not_taken_for_an_unrelated_file() {
    let fixture = Fixture::new();
    fixture.commit(&[("crds.yaml", "version https://git-lfs.github.com/spec/v1\nsize 12\n")]);
    let error = fixture.failure(json!({"path": "."})).await;
    assert!(matches!(error, SourceError::Unsupported { feature: Feature::Lfs, .. }), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_manifest_keeps_its_place_and_line(
        documents in prop::collection::vec(("[a-f]{1,8}", 0..3_usize), 0..6),
    ) {
        let (mut text, mut expected) = (String::new(), Vec::new());
        for (name, comments) in documents {
            text += &format!("---\n{}", "# note\n".repeat(comments));
            expected.push((format!("f:{}", text.lines().count() + 1), json!(name)));
            text += &config_map(&name);
        }
        let origins = parse_manifests("f", text.as_bytes()).unwrap().into_iter().map(|m| m.origin);
        let names = objects(&text).into_iter().map(|object| object["metadata"]["name"].clone());
        prop_assert_eq!(origins.zip(names).collect::<Vec<_>>(), expected);
    }
}
