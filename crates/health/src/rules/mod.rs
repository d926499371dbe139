//! Bulkhead's own rules for widely used kinds. They are the files in `rules/`, and
//! `docs/health.md` describes their language.

mod evaluate;
mod syntax;

use std::sync::OnceLock;

use bulkhead_api::{GroupKind, Health, HealthState};
use serde_json::Value;

use syntax::{Rule, SyntaxError};

/// One file of rules. It is parsed when the first object of its groups turns up.
struct File {
    /// Each stands for its subdomains too.
    groups: &'static [&'static str],
    text: &'static str,
    rules: OnceLock<Result<Vec<Rule>, SyntaxError>>,
}

macro_rules! files {
    ($($name:literal: $groups:expr,)*) => {
        [$(File {
            groups: &$groups,
            text: include_str!(concat!("../../rules/", $name, ".rules")),
            rules: OnceLock::new(),
        }),*]
    };
}

static FILES: [File; 19] = files! {
    "argo": ["argoproj.io"],
    "cert-manager": ["cert-manager.io"],
    "cloudnative-pg": ["postgresql.cnpg.io"],
    "cluster-api": ["cluster.x-k8s.io"],
    "crossplane": ["crossplane.io", "upbound.io"],
    "elastic": ["elasticsearch.k8s.elastic.co"],
    "external-secrets": ["external-secrets.io"],
    "flux": ["toolkit.fluxcd.io"],
    "gateway-api": ["gateway.networking.k8s.io"],
    "istio": ["install.istio.io"],
    "karpenter": ["karpenter.sh"],
    "keda": ["keda.sh"],
    "knative": ["serving.knative.dev"],
    "kubernetes": ["apiextensions.k8s.io", "batch", "policy", "snapshot.storage.k8s.io"],
    "openshift": ["route.openshift.io"],
    "opentelemetry": ["opentelemetry.io"],
    "prometheus": ["monitoring.coreos.com"],
    "sealed-secrets": ["bitnami.com"],
    "strimzi": ["kafka.strimzi.io"],
};

impl File {
    fn covers(&self, group: &str) -> bool {
        let mut subdomains = self.groups.iter().filter_map(|own| group.strip_suffix(own));
        subdomains.any(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
    }
}

/// The health of `object`, if its kind has a rule.
pub(crate) fn assess(kind: &GroupKind, object: &Value) -> Option<Health> {
    let file = FILES.iter().find(|file| file.covers(&kind.group))?;
    match file.rules.get_or_init(|| syntax::parse(file.text)) {
        Ok(rules) => rules.iter().find(|rule| rule.is_for(&kind.kind))?.judge(object),
        Err(error) => Some(Health::new(HealthState::Unknown, error.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rule_parses_links_its_docs_and_ends_in_a_verdict() {
        for file in &FILES {
            for rule in syntax::parse(file.text).unwrap() {
                assert!(rule.lines.last().unwrap().tests.is_empty(), "{:?}", rule.kinds);
            }
            for rule in file.text.split("\n\n") {
                assert!(rule.lines().nth(1).unwrap().starts_with("docs https://"), "{rule}");
            }
        }
    }

    #[test]
    fn every_file_is_embedded() {
        let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/rules")).unwrap();
        assert_eq!(folder.count(), FILES.len());
    }
}
