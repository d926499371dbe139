//! Signs commits and tags with GnuPG.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::output_of;
use crate::{Repo, Scratch, Suite};

/// A new key that signs with a subkey, as most people's do. Its agent ends with its folder.
pub struct Signer {
    fingerprint: String,
    home: Scratch,
}

impl Signer {
    /// Makes the key.
    pub fn new() -> Result<Self> {
        let mut signer = Self { fingerprint: String::new(), home: Scratch::new()? };
        let agent = Suite::GnuPg.program("gpg-agent")?;
        let options = format!("agent-program {}\nbatch\npassphrase \"\"\n", agent.display());
        fs::write(signer.home.path().join("gpg.conf"), options)?;
        signer.gpg(&["--quick-generate-key", "sandbox@example.com", "ed25519", "cert"])?;
        let listing = signer.gpg(&["--list-keys", "--with-colons"])?;
        let line = listing.lines().find_map(|line| line.strip_prefix("fpr:"));
        signer.fingerprint = line.context("gpg lists no key")?.trim_matches(':').to_owned();
        signer.gpg(&["--quick-add-key", &signer.fingerprint, "ed25519", "sign"])?;
        Ok(signer)
    }

    /// The long id of the primary key.
    pub fn id(&self) -> &str {
        &self.fingerprint[24..]
    }

    /// The armoured public key.
    pub fn public_key(&self) -> Result<String> {
        self.gpg(&["--export", "--armor"])
    }

    /// Revokes the key. [`Self::public_key`] says so from now on.
    pub fn revoke(&self) -> Result<()> {
        let path = self.home.path().join(format!("openpgp-revocs.d/{}.rev", self.fingerprint));
        fs::write(&path, fs::read_to_string(&path)?.replace(":-----BEGIN", "-----BEGIN"))?;
        self.gpg(&["--import", &path.to_string_lossy()]).map(drop)
    }

    /// Runs `git` in `repo` with every commit and tag signed, and returns the id of `HEAD`.
    pub fn git(&self, repo: &Repo, arguments: &[&str]) -> Result<String> {
        let mut git = crate::repo::git_in(repo.path());
        git.env("GNUPGHOME", self.home.path());
        git.args(["-c", &format!("gpg.program={}", Suite::GnuPg.program("gpg")?.display())]);
        git.args(["-c", &format!("user.signingKey={}", self.fingerprint)]);
        output_of(
            git.args(["-c", "commit.gpgSign=true", "-c", "tag.gpgSign=true"]).args(arguments),
        )?;
        repo.git(&["rev-parse", "HEAD"])
    }

    fn gpg(&self, arguments: &[&str]) -> Result<String> {
        let mut gpg = Command::new(Suite::GnuPg.program("gpg")?);
        output_of(gpg.env_clear().env("GNUPGHOME", self.home.path()).args(arguments))
    }
}
