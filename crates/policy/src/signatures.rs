//! Which signatures a project demands of a Git repository.

use bulkhead_api::ProjectSpec;

use crate::RepoUrl;
use crate::fault::Faults;
use crate::repos::Coverage;

/// Anyone can make a key for a shorter id.
const MIN_ID_DIGITS: usize = 16;

/// That a revision be signed with one of some keys.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SignatureDemand {
    /// Whether every commit before it must be signed too, back to a seal.
    pub covers_history: bool,
    keys: Vec<String>,
}

impl SignatureDemand {
    fn new<'a>(covers_history: bool, ids: impl Iterator<Item = &'a String>) -> Self {
        let keys = ids.map(|id| id.replace(' ', "").trim_start_matches("0x").to_uppercase());
        Self { covers_history, keys: keys.filter(|id| id.len() >= MIN_ID_DIGITS).collect() }
    }

    /// Whether the key with this fingerprint, in upper case, counts.
    pub fn lists(&self, fingerprint: &str) -> bool {
        self.keys.iter().any(|id| fingerprint.ends_with(id))
    }
}

/// Each demand of a project, with the repositories that it covers unless it covers all.
#[derive(Debug)]
pub(crate) struct Signatures(Vec<(Option<Coverage>, SignatureDemand)>);

impl Signatures {
    pub fn new(spec: &ProjectSpec, faults: &mut Faults) -> Self {
        let policies = spec.source_integrity.iter().flat_map(|integrity| &integrity.git.policies);
        let demands = policies.filter(|policy| policy.gpg.mode != "none").map(|policy| {
            let urls: Vec<_> = policy.repos.iter().map(|repo| &repo.url).collect();
            let demand = SignatureDemand::new(policy.gpg.mode != "head", policy.gpg.keys.iter());
            (Some(Coverage::new("sourceIntegrity", &urls, faults)), demand)
        });
        let keys = spec.signature_keys.iter().map(|key| &key.key_id);
        let of_all = (keys.len() > 0).then(|| (None, SignatureDemand::new(false, keys)));
        Self(demands.chain(of_all).collect())
    }

    pub fn on(&self, url: &RepoUrl) -> Vec<SignatureDemand> {
        let covering =
            self.0.iter().filter(|(it, _)| it.as_ref().is_none_or(|it| it.contains(url)));
        covering.map(|(_, demand)| demand.clone()).collect()
    }
}
