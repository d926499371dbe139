//! Commits and tags that GnuPG signed.

use bulkhead_sandbox::Signer;
use bulkhead_source::SignatureFault;

use super::*;

struct Signed {
    fixture: Fixture,
    signer: Signer,
}

impl Signed {
    /// A repository whose first commit has no signature.
    fn new() -> Self {
        let signed =
            Self { fixture: Fixture::with_manifests(&["a.yaml"]), signer: Signer::new().unwrap() };
        signed.fixture.use_programs_of(Suite::GnuPg);
        signed.trust(&[&signed.signer]);
        signed
    }

    fn trust(&self, signers: &[&Signer]) {
        let signing_keys =
            signers.iter().map(|it| (it.id().into(), it.public_key().unwrap())).collect();
        self.fixture.grant(&[], &Trust { signing_keys, ..Trust::default() });
    }

    fn commit(&self, signer: &Signer, message: &str) -> String {
        signer.git(&self.fixture.repo, &["commit", "--allow-empty", "--message", message]).unwrap()
    }

    async fn fault(&self, mode: &str, revision: &str) -> Option<SignatureFault> {
        let policy =
            json!({"repos": [{"url": "*"}], "gpg": {"mode": mode, "keys": [self.signer.id()]}});
        let rules = match mode {
            "signatureKeys" => json!({mode: [{"keyID": self.signer.id()}]}),
            _ => json!({"sourceIntegrity": {"git": {"policies": [policy]}}}),
        };
        let source =
            json!({"repoURL": self.fixture.repo.url(), "path": ".", "targetRevision": revision});
        match self.fixture.names_of(&app_under(rules, "team", source)).await.err()? {
            FetchError::Problem(RepoProblem::Signature { fault, .. }) => Some(fault),
            other => panic!("{other}"),
        }
    }
}

#[tokio::test]
async fn the_head_must_be_signed_with_a_listed_and_valid_key() {
    let (signed, stranger) = (Signed::new(), Signer::new().unwrap());
    let fault = |revision| signed.fault("signatureKeys", revision);
    assert_eq!(fault("main").await, Some(SignatureFault::Unsigned));
    signed.commit(&stranger, "Intrude");
    assert!(matches!(fault("main").await, Some(SignatureFault::UnknownKey(_))));
    signed.trust(&[&signed.signer, &stranger]);
    assert!(matches!(fault("main").await, Some(SignatureFault::NotListed(_))));
    signed.commit(&signed.signer, "Approve");
    assert_eq!(fault("main").await, None);

    let repo = &signed.fixture.repo;
    let altered = repo.git(&["cat-file", "commit", "HEAD"]).unwrap().replace("Approve", "Alter");
    repo.write(".git/altered", altered + "\n").unwrap();
    let altered = repo.git(&["hash-object", "-w", "-t", "commit", ".git/altered"]).unwrap();
    assert_eq!(fault(&altered).await, Some(SignatureFault::Invalid));

    signed.signer.revoke().unwrap();
    signed.trust(&[&signed.signer]);
    assert_eq!(fault("main").await, Some(SignatureFault::Invalid));
}

#[tokio::test]
async fn an_annotated_tag_is_judged_by_its_own_signature() {
    let signed = Signed::new();
    signed.signer.git(&signed.fixture.repo, &["tag", "--message", "Release", "v1.0.0"]).unwrap();
    assert_eq!(signed.fault("head", "1.x").await, None);
    assert_eq!(signed.fault("head", "main").await, Some(SignatureFault::Unsigned));
    assert_eq!(signed.fault("strict", "v1.0.0").await, Some(SignatureFault::Unsigned));
    signed.commit(&signed.signer, "Go on");
    signed.fixture.repo.tag("v1.1.0").unwrap();
    assert_eq!(signed.fault("head", "v1.1.0").await, Some(SignatureFault::Unsigned));
}

#[tokio::test]
async fn strict_checks_history_back_to_a_seal() {
    let signed = Signed::new();
    signed.commit(&signed.signer, "Mention Argocd-gpg-seal: in passing");
    assert_eq!(signed.fault("head", "main").await, None);
    assert_eq!(signed.fault("strict", "main").await, Some(SignatureFault::Unsigned));
    signed.commit(&signed.signer, "Seal\n\nArgocd-gpg-seal: reviewed");
    signed.commit(&signed.signer, "Go on");
    assert_eq!(signed.fault("strict", "main").await, None);
    signed.fixture.repo.commit("Seal\n\nArgocd-gpg-seal: not signed").unwrap();
    signed.commit(&signed.signer, "Go on");
    assert_eq!(signed.fault("strict", "main").await, Some(SignatureFault::Unsigned));
}
