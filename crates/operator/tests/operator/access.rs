//! Asks the API server what the identities of generated projects may do.

use std::collections::BTreeSet;

use anyhow::Result;
use bulkhead_api::{GroupKind, KindInfo};
use bulkhead_cluster::Cluster;
use bulkhead_sandbox::ControlPlane;
use futures::{StreamExt, TryStreamExt, stream};
use proptest::prelude::Strategy;
use proptest::sample::subsequence;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::{Value, json};

use crate::installation::{Installation, RBAC, destinations, patch};

const GENERATED: usize = 7;
const NAMESPACES: [&str; 4] = ["access-a", "access-b", "access", "kube-system"];
/// Asked in turn, since the API server is slow to ask about every verb for every kind.
const VERBS: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];

type Kinds = Vec<(&'static str, &'static str)>;

/// A project, with its own reading of its few patterns: the test must not ask the code under test.
#[derive(Debug, Default)]
struct Limits {
    destinations: Vec<&'static str>,
    namespaced_allow: Option<Kinds>,
    namespaced_deny: Kinds,
    cluster_allow: Kinds,
    cluster_deny: Kinds,
}

fn fits(pattern: &str, text: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == text, |prefix| text.starts_with(prefix))
}

impl Limits {
    fn spec(&self) -> Value {
        let list = |kinds: &Kinds| -> Value {
            kinds.iter().map(|(group, kind)| json!({"group": group, "kind": kind})).collect()
        };
        let mut spec = json!({
            "destinations": destinations(&self.destinations),
            "namespaceResourceBlacklist": list(&self.namespaced_deny),
            "clusterResourceWhitelist": list(&self.cluster_allow),
            "clusterResourceBlacklist": list(&self.cluster_deny),
        });
        if let Some(kinds) = &self.namespaced_allow {
            spec["namespaceResourceWhitelist"] = list(kinds);
        }
        spec
    }

    /// An empty namespace asks about all of them at once.
    fn reaches(&self, namespace: &str) -> bool {
        let (deny, allow): (Vec<&str>, Vec<&str>) =
            self.destinations.iter().partition(|it| it.starts_with('!'));
        (allow.is_empty() || allow.iter().any(|pattern| fits(pattern, namespace)))
            && !deny.iter().any(|pattern| namespace.is_empty() || fits(&pattern[1..], namespace))
    }

    fn lists(&self, kind: &GroupKind, namespaced: bool) -> bool {
        let has =
            |list: &Kinds| list.iter().any(|it| fits(it.0, &kind.group) && fits(it.1, &kind.kind));
        if namespaced {
            self.namespaced_allow.as_ref().is_none_or(has) && !has(&self.namespaced_deny)
        } else {
            has(&self.cluster_allow) && !has(&self.cluster_deny)
        }
    }
}

fn projects() -> Vec<Limits> {
    let namespaced =
        vec![("", "Secret"), ("", "Pod*"), ("apps", "*"), ("*", "Role*"), ("*", "Job")];
    let cluster = vec![("*", "*"), ("", "Namespace"), (RBAC, "*"), ("storage.k8s.io", "C*")];
    let strategy = (
        subsequence(vec!["access-a", "access-*", "*", "!access-b", "!kube-*"], 1..=2),
        proptest::option::of(subsequence(namespaced.clone(), 0..=4)),
        subsequence(namespaced, 0..=2),
        subsequence(cluster.clone(), 0..=2),
        subsequence(cluster[1..].to_vec(), 0..=1),
    );
    let mut runner = TestRunner::deterministic();
    let generated = (0..GENERATED).map(|_| {
        let (destinations, namespaced_allow, namespaced_deny, cluster_allow, cluster_deny) =
            strategy.new_tree(&mut runner).unwrap().current();
        Limits { destinations, namespaced_allow, namespaced_deny, cluster_allow, cluster_deny }
    });
    // These are where a wildcard is tempting.
    let all_kinds = |destinations| Limits {
        destinations,
        cluster_allow: vec![("*", "*")],
        ..Limits::default()
    };
    let plain = Limits { destinations: vec!["access-a"], ..Limits::default() };
    generated.chain([plain, all_kinds(vec!["access-a"]), all_kinds(vec!["*"])]).collect()
}

/// Requests about one kind, each with whether the project allows it.
fn questions(
    limits: &Limits,
    kind: &GroupKind,
    info: &KindInfo,
    turn: usize,
) -> Vec<(Value, bool)> {
    let is_listed = limits.lists(kind, info.namespaced);
    let ask = |verb: &str, namespace: &str, name: &str| {
        let mut request = patch(&kind.group, &info.plural, namespace, name);
        request["verb"] = json!(verb);
        request
    };
    if kind.is_namespace() {
        let named = NAMESPACES.into_iter().flat_map(|name| {
            let is_allowed = is_listed && limits.reaches(name);
            ["get", "update", "patch", "delete"].map(|verb| (ask(verb, name, name), is_allowed))
        });
        let list = (ask("list", "", ""), is_listed && limits.reaches(""));
        return named.chain([list, (ask("create", "", ""), is_listed)]).collect();
    }
    let places = NAMESPACES.into_iter().filter(|_| info.namespaced).chain([""]);
    let verbs: Vec<_> = VERBS.into_iter().filter(|verb| info.supports(verb)).collect();
    let question = |(place, verb): (&str, &&str)| {
        (ask(verb, place, ""), is_listed && (!info.namespaced || limits.reaches(place)))
    };
    places.zip(verbs.iter().cycle().skip(turn)).map(question).collect()
}

/// Requests that lift limits, each with whether the project could justify it.
fn privileges(limits: &Limits) -> Vec<(Value, bool)> {
    let lists = |kind, namespaced| limits.lists(&GroupKind::new(RBAC, kind), namespaced);
    let mut requests = Vec::new();
    for namespace in NAMESPACES {
        let ask = |verb, group, resource| json!({"verb": verb, "group": group, "resource": resource, "namespace": namespace});
        let here = |kind| lists(kind, true) && limits.reaches(namespace);
        let may_bind = here("RoleBinding") || lists("ClusterRoleBinding", false);
        requests.extend([
            (ask("escalate", RBAC, "roles"), here("Role")),
            (ask("escalate", RBAC, "clusterroles"), lists("ClusterRole", false)),
            (ask("bind", RBAC, "clusterroles"), may_bind),
            (ask("impersonate", "", "serviceaccounts"), false),
        ]);
    }
    requests
}

#[tokio::test]
async fn an_identity_holds_what_its_project_allows_and_no_more() -> Result<()> {
    let site = &Installation::new("access").await?;
    site.namespaces(&NAMESPACES[..2]).await?;
    let projects = projects();
    for (index, limits) in projects.iter().enumerate() {
        site.project(&format!("p{index}"), limits.spec()).await?;
    }
    let kubeconfig = &ControlPlane::shared().admin().kubeconfig;
    let catalog = Cluster::connect(Some(kubeconfig)).await?.catalog.current();
    let _operator = site.start().await?;

    let mut answers = BTreeSet::new();
    for (index, limits) in projects.iter().enumerate() {
        let name = &format!("p{index}");
        let mut asked = privileges(limits);
        for (turn, (kind, info)) in catalog.kinds.iter().enumerate() {
            // A kind that cannot be read cannot be managed, so nothing is owed for it.
            let is_owed = info.supports("get");
            let questions = questions(limits, kind, info, turn + index).into_iter();
            asked.extend(questions.filter(|&(_, is_allowed)| is_owed || !is_allowed));
        }
        // What is owed comes first: once it has arrived, the authorizer is up to date.
        for expected in [true, false] {
            let requests = asked.iter().filter(|(_, is_allowed)| *is_allowed == expected);
            let checks = stream::iter(requests).map(|(request, _)| async move {
                if expected {
                    return site.expect(name, true, request.clone()).await.map(|()| true);
                }
                let holds =
                    |user| async move { site.admin.is_allowed(user, request.clone()).await };
                let [own, nobody] = [name, "nobody"].map(|project| site.identity(project));
                // Kubernetes lets every ServiceAccount do a few things, such as ask about itself.
                let is_excess = holds(&own).await? && !holds(&nobody).await?;
                assert!(!is_excess, "{limits:?} holds {request}");
                Ok(false)
            });
            answers.extend(checks.buffer_unordered(8).try_collect::<Vec<_>>().await?);
        }
    }
    assert_eq!(answers.len(), 2, "the projects must both allow and deny");
    Ok(())
}

#[tokio::test]
async fn names_in_the_lists_narrow_what_may_be_changed() -> Result<()> {
    let site = Installation::new("named").await?;
    site.namespaces(&["named-a", "named-b"]).await?;
    let spec = json!({
        "destinations": destinations(&["named-*"]),
        "clusterResourceWhitelist": [
            {"group": "", "kind": "Namespace", "name": "*-a"},
            {"group": "storage.k8s.io", "kind": "StorageClass", "name": "fast"},
        ],
    });
    site.project("shop", spec).await?;
    let _operator = site.start().await?;
    for (name, expected) in [("fast", true), ("slow", false)] {
        site.expect("shop", expected, patch("storage.k8s.io", "storageclasses", "", name)).await?;
    }
    for (name, expected) in [("named-a", true), ("named-b", false), ("other-a", false)] {
        site.expect("shop", expected, patch("", "namespaces", name, name)).await?;
    }
    Ok(())
}
