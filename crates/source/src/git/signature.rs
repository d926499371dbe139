//! Checks that commits and tags are signed as a project demands. `gpgv` judges each signature.

use std::collections::HashSet;
use std::process::Stdio;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bulkhead_api::StringMap;
use bulkhead_fair::Priority;
use bulkhead_policy::SignatureDemand;
use gix_hash::ObjectId;
use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::process::Command;

use super::copy::Signed;
use super::{Asker, Located, Named};
use crate::{RepoProblem, SignatureFault, SourceError, blocking};

const MAX_VERDICTS: usize = 65_536;
const MAX_SIGNATURE_BYTES: usize = 64 << 10;

/// The fingerprints of the key that signed and of its primary key.
type Verdict = Result<[Box<str>; 2], SignatureFault>;

/// The trusted public keys, and what was found with them.
pub(crate) struct Keyring {
    armoured: Arc<StringMap>,
    verdicts: Mutex<LruCache<ObjectId, Verdict>>,
    /// Commits and tags that met a demand, with their history if it asks for that.
    passed: Mutex<LruCache<(Named, SignatureDemand), ()>>,
}

impl Keyring {
    pub fn new(armoured: Arc<StringMap>) -> Self {
        let (verdicts, passed) = (LruCache::new(MAX_VERDICTS), LruCache::new(4096));
        Self { armoured, verdicts: verdicts.into(), passed: passed.into() }
    }

    pub fn holds(&self, armoured: &StringMap) -> bool {
        *self.armoured == *armoured
    }

    /// The keys as `gpgv` reads them. One that cannot be decoded is left out, and so unknown.
    fn binary(&self) -> Vec<u8> {
        let blocks = self.armoured.values().flat_map(|text| text.split("-----BEGIN").skip(1));
        let decode = |block: &str| {
            let lines = block.lines().skip(1).map(str::trim).filter(|line| !line.contains(':'));
            let text: String = lines.take_while(|line| !line.starts_with(['=', '-'])).collect();
            BASE64_STANDARD.decode(text).ok()
        };
        blocks.filter_map(decode).flatten().collect()
    }
}

/// One demand on one revision.
pub(super) struct Check<'a> {
    pub asker: &'a Asker<'a>,
    pub keyring: &'a Keyring,
    pub demand: &'a SignatureDemand,
    pub located: &'a Located,
}

impl Check<'_> {
    pub async fn run(&self) -> Result<(), SourceError> {
        let Located { mirror, commit, named, .. } = self.located;
        if self.has_passed(*named) {
            return Ok(());
        }
        // The apps of a repository ask at once, and all but the first will find the answer.
        let _alone = mirror.verifying.lock().await;
        let _turn = self.asker.shared().fetches.take(self.asker.tenant, Priority::Normal).await;
        let check = tokio::time::timeout(self.asker.limits.fetch_time, self.check()).await;
        check.map_err(|_| self.error("commit", commit.id, SignatureFault::TooMuchHistory))?
    }

    async fn check(&self) -> Result<(), SourceError> {
        let (Named::Ref(id) | Named::Id(id)) = self.located.named;
        if self.has_passed(self.located.named) {
            return Ok(());
        }
        if self.demand.covers_history {
            self.check_history(id).await?;
        } else if let Err(error) = self.check_one(id).await {
            // A signed tag is resolved to its commit's id, and rendered by that id afterwards.
            if self.located.named == Named::Ref(id) || !self.has_signed_tag(id).await? {
                return Err(error);
            }
        }
        self.keyring.passed.lock().insert((self.located.named, self.demand.clone()), ());
        Ok(())
    }

    fn has_passed(&self, named: Named) -> bool {
        self.keyring.passed.lock().get(&(named, self.demand.clone())).is_some()
    }

    async fn check_history(&self, start: ObjectId) -> Result<(), SourceError> {
        let (mut ahead, mut seen) = (vec![start], HashSet::new());
        while let Some(id) = ahead.pop() {
            if seen.insert(id) && !self.has_passed(Named::Ref(id)) {
                let object = self.check_one(id).await?;
                ahead.extend(object.leads_to.iter().filter(|_| !object.is_seal));
            }
        }
        Ok(())
    }

    async fn has_signed_tag(&self, commit: ObjectId) -> Result<bool, SourceError> {
        let (copy, refs) = super::fetched(&self.located.mirror)?;
        for tag in blocking(move || copy.tags_of(&refs, commit)).await? {
            if self.check_one(tag).await.is_ok() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn check_one(&self, id: ObjectId) -> Result<Signed, SourceError> {
        let copy = self.located.copy.clone();
        let object = blocking(move || copy.signed(id)).await?;
        let known = self.keyring.verdicts.lock().get(&id).cloned();
        let verdict = match (known, &object.signature) {
            (Some(verdict), _) => verdict,
            (None, Some([signature, data])) if signature.len() <= MAX_SIGNATURE_BYTES => {
                let verdict = self.run_gpgv(signature, data).await?;
                self.keyring.verdicts.lock().insert(id, verdict.clone());
                verdict
            }
            (None, _) => Err(SignatureFault::Unsigned),
        };
        match verdict {
            Ok(keys) if keys.iter().any(|key| self.demand.lists(key)) => Ok(object),
            Ok([_, primary]) => Err(SignatureFault::NotListed(primary.into())),
            Err(fault) => Err(fault),
        }
        .map_err(|fault| self.error(object_kind(id, self.located), id, fault))
    }

    async fn run_gpgv(&self, signature: &[u8], data: &[u8]) -> Result<Verdict, SourceError> {
        let scratch = self.asker.shared().scratch.clone();
        let files = [
            ("keys", self.keyring.binary()),
            ("signature", signature.into()),
            ("data", data.into()),
        ];
        let folder = blocking(move || {
            let folder = scratch.folder()?;
            let write = |(name, bytes)| std::fs::write(folder.path().join(name), bytes);
            files.into_iter().try_for_each(write).map(|()| folder)
        });
        let folder = folder.await.map_err(SourceError::cache)?;
        let mut gpgv = Command::new("gpgv");
        gpgv.args([
            "--homedir",
            ".",
            "--keyring",
            "./keys",
            "--status-fd",
            "1",
            "signature",
            "data",
        ])
        .current_dir(&folder)
        .env_clear()
        .env("PATH", self.asker.shared().search_path())
        .stdin(Stdio::null())
        .kill_on_drop(true);
        let missing = |_| self.located.mirror.remote.error(RepoProblem::NoProgram("gpgv"));
        let output = gpgv.output().await.map_err(missing)?;
        Ok(verdict(output.status.success(), &String::from_utf8_lossy(&output.stdout)))
    }

    fn error(&self, kind: &str, id: ObjectId, fault: SignatureFault) -> SourceError {
        let object = format!("{kind} {id}");
        self.located.mirror.remote.error(RepoProblem::Signature { object, fault })
    }
}

fn object_kind(id: ObjectId, located: &Located) -> &'static str {
    if located.named == Named::Ref(id) && id != located.commit.id { "tag" } else { "commit" }
}

/// Reads GnuPG's status lines. An expired or revoked key gives `VALIDSIG` but no `GOODSIG`.
fn verdict(is_success: bool, status: &str) -> Verdict {
    let lines = |word: &str| -> Vec<Vec<&str>> {
        let start = format!("[GNUPG:] {word} ");
        status
            .lines()
            .filter_map(|line| Some(line.strip_prefix(&start)?.split(' ').collect()))
            .collect()
    };
    match (&lines("GOODSIG")[..], &lines("VALIDSIG")[..], &lines("NO_PUBKEY")[..]) {
        ([_], [valid], []) if is_success => {
            Ok([valid[0], valid.get(9).unwrap_or(&valid[0])].map(Box::from))
        }
        (_, _, [missing, ..]) => Err(SignatureFault::UnknownKey(missing[0].to_owned())),
        _ => Err(SignatureFault::Invalid),
    }
}
