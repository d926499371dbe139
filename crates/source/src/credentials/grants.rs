//! Remembers who was granted what, to tell whom a change of credentials affects.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use bulkhead_policy::Admitted;
use hashlink::LruCache;

use super::{Claim, Credentials, Grant};
use crate::remote::Remote;
use crate::{RepoKey, RepoProblem};

const MAX_CLAIMS: usize = 16_384;
const MAX_DEPENDANTS: usize = 256;

pub(crate) struct Grants {
    pub credentials: Arc<Credentials>,
    claims: LruCache<Claim, Standing>,
}

struct Standing {
    grant: Result<Grant, RepoProblem>,
    /// Repositories whose apps reach this one through a submodule, a base or a dependency.
    dependants: BTreeSet<RepoKey>,
}

/// What new credentials changed.
#[derive(Default)]
pub(crate) struct Changed {
    pub affected: BTreeSet<RepoKey>,
    /// What nobody is granted any more.
    pub withdrawn: HashSet<Remote>,
}

impl Grants {
    pub fn new() -> Self {
        Self { credentials: Arc::default(), claims: LruCache::new(MAX_CLAIMS) }
    }

    pub fn get(&mut self, claim: &Claim, admitted: &Admitted) -> Result<Grant, RepoProblem> {
        let standing = match self.claims.get_mut(claim) {
            Some(standing) => standing,
            None => {
                let new = Standing { grant: self.credentials.grant(claim), dependants: [].into() };
                self.claims.entry(claim.clone()).or_insert(new)
            }
        };
        let sources = admitted.sources().iter().map(|source| source.url());
        if standing.dependants.len() < MAX_DEPENDANTS && sources.clone().all(|it| *it != claim.url)
        {
            standing.dependants.extend(sources.map(RepoKey::of));
        }
        standing.grant.clone()
    }

    pub fn replace(&mut self, credentials: Credentials) -> Changed {
        let has_other_keys = credentials.signing_keys != self.credentials.signing_keys;
        let mut changed = Changed::default();
        for (claim, standing) in self.claims.iter_mut() {
            let grant = credentials.grant(claim);
            if has_other_keys || grant != standing.grant {
                changed.affected.insert(RepoKey::of(&claim.url));
                changed.affected.extend(standing.dependants.iter().cloned());
                let before = std::mem::replace(&mut standing.grant, grant);
                changed.withdrawn.extend(before.ok().map(|grant| grant.remote));
            }
        }
        for grant in self.claims.iter().filter_map(|(_, it)| it.grant.as_ref().ok()) {
            changed.withdrawn.remove(&grant.remote);
        }
        self.credentials = Arc::new(credentials);
        changed
    }
}
