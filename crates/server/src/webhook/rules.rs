//! Whose requests are taken, and how large.

use std::collections::BTreeMap;

use axum::http::HeaderMap;
use bulkhead_api::Settings;
use ring::hmac::{self, HMAC_SHA256, Key};

use super::Refusal;
use super::provider::{PROVIDERS, Proof, Provider};
use crate::secrets::Secrets;

const MAX_PAYLOAD: &str = "webhook.maxPayloadSizeMB";
const DEFAULT_MEBIBYTES: usize = 50;

pub(crate) struct Rules {
    pub(super) max_payload_bytes: usize,
    /// The usable secrets by their key. `None` while no secret is set: then anyone may send.
    secrets: Option<BTreeMap<&'static str, Vec<u8>>>,
}

/// What a payload must hash to.
pub(super) struct Signature {
    provider: &'static Provider,
    key: Key,
    tag: [u8; 32],
}

impl Rules {
    pub(crate) fn new(settings: &Settings, secrets: &Secrets) -> Self {
        let usable = PROVIDERS.iter().filter_map(|&Provider { key, .. }| {
            let warn = |error: &_| tracing::warn!(key, %error, "cannot use a webhook secret");
            Some((key, secrets.resolve(key)?.inspect_err(warn).ok()?.to_owned()))
        });
        let mebibytes = settings.get(MAX_PAYLOAD).map_or(DEFAULT_MEBIBYTES, |text| {
            text.parse().ok().filter(|&size| size > 0).unwrap_or_else(|| {
                tracing::warn!("ignoring {MAX_PAYLOAD}: write a whole number above 0");
                DEFAULT_MEBIBYTES
            })
        });
        Self {
            max_payload_bytes: mebibytes.saturating_mul(1 << 20),
            // The sender chooses its headers, so one open provider would open them all.
            secrets: secrets.has_any("webhook.").then(|| usable.collect()),
        }
    }

    /// Checks all that the headers can show, and returns what is left to check in the payload.
    pub(super) fn admit(
        &self,
        provider: &'static Provider,
        headers: &HeaderMap,
    ) -> Result<Option<Signature>, Refusal> {
        let Some(secrets) = &self.secrets else { return Ok(None) };
        let (secret, shown) = (secrets.get(provider.key), headers.get(provider.proof_header));
        let (secret, shown) = secret.zip(shown).ok_or(unproven(provider))?;
        let is_same = match provider.proof {
            Proof::Token => is_same(secret, shown.as_bytes()),
            Proof::Uuid => is_same(&bare_uuid(secret), &bare_uuid(shown.as_bytes())),
            Proof::Signature(prefix) => {
                let mut tag = [0; 32];
                let digits = shown.as_bytes().strip_prefix(prefix.as_bytes()).unwrap_or_default();
                hex::decode_to_slice(digits, &mut tag).map_err(|_| unproven(provider))?;
                return Ok(Some(Signature { provider, key: Key::new(HMAC_SHA256, secret), tag }));
            }
        };
        is_same.then_some(None).ok_or(unproven(provider))
    }
}

impl Signature {
    /// Takes the same time wherever the tag is wrong.
    pub fn verify(&self, payload: &[u8]) -> Result<(), Refusal> {
        hmac::verify(&self.key, payload, &self.tag).map_err(|_| unproven(self.provider))
    }
}

fn unproven(provider: &Provider) -> Refusal {
    Refusal::Unproven { header: provider.proof_header, key: provider.key }
}

/// Compares digests in constant time, which hides the secret's length too.
fn is_same(secret: &[u8], shown: &[u8]) -> bool {
    let key = Key::new(HMAC_SHA256, &[]);
    hmac::verify(&key, shown, hmac::sign(&key, secret).as_ref()).is_ok()
}

fn bare_uuid(text: &[u8]) -> Vec<u8> {
    let inner = text.strip_prefix(b"{").and_then(|rest| rest.strip_suffix(b"}"));
    inner.unwrap_or(text).to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderName;

    use super::*;
    use crate::secrets::MAIN;

    /// The example in GitHub's guide to validating deliveries.
    const SECRET: &str = "It's a Secret to Everybody";
    const PAYLOAD: &[u8] = b"Hello, World!";
    const TAG: &str = "757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";

    fn takes(secrets: &[(&str, &str)], headers: &[(&str, &str)], payload: &[u8]) -> bool {
        let mut all = Secrets::default();
        secrets.iter().for_each(|(key, value)| all.insert(MAIN, key, *value));
        let headers: HeaderMap = headers
            .iter()
            .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
            .collect();
        let (provider, _) = Provider::of(&headers).unwrap();
        let signature = Rules::new(&Settings::default(), &all).admit(provider, &headers);
        signature.is_ok_and(|it| it.is_none_or(|it| it.verify(payload).is_ok()))
    }

    #[test]
    fn a_signature_covers_the_payload_and_needs_its_own_secret() {
        let prefixed = format!("sha256={TAG}");
        for (key, event, header, value) in [
            ("webhook.github.secret", "x-github-event", "x-hub-signature-256", &*prefixed),
            ("webhook.bitbucketserver.secret", "x-event-key", "x-hub-signature", &prefixed),
            ("webhook.gogs.secret", "x-gogs-event", "x-gogs-signature", TAG),
        ] {
            let signed = |value| [(event, "push"), (header, value)];
            assert!(takes(&[(key, SECRET)], &signed(value), PAYLOAD));
            assert!(!takes(&[(key, SECRET)], &signed(value), b"Hello, World?"));
            assert!(!takes(&[(key, "another")], &signed(value), PAYLOAD));
            assert!(!takes(&[("webhook.gitlab.secret", SECRET)], &signed(value), PAYLOAD));
            assert!(!takes(&[(key, SECRET)], &[(event, "push")], PAYLOAD));
            for wrong in ["", "sha256=", &value[..value.len() - 2], SECRET] {
                assert!(!takes(&[(key, SECRET)], &signed(wrong), PAYLOAD), "{wrong}");
            }
        }
    }

    #[test]
    fn a_token_must_be_the_secret() {
        let gitlab = |secret, token| {
            let headers = [("x-gitlab-event", "Push Hook"), ("x-gitlab-token", token)];
            takes(&[("webhook.gitlab.secret", secret)], &headers, PAYLOAD)
        };
        assert!(gitlab("token", "token"));
        assert!(!["", "toke", "token2", "Token"].into_iter().any(|it| gitlab("token", it)));
        assert!(!gitlab("$absent:key", "$absent:key") && !gitlab("$absent:key", ""));

        let bitbucket = |uuid| {
            let headers = [("x-event-key", "repo:push"), ("x-hook-uuid", uuid)];
            takes(&[("webhook.bitbucket.uuid", "{AB-12}")], &headers, PAYLOAD)
        };
        assert!(bitbucket("ab-12") && !bitbucket("ab-13"));
    }

    #[test]
    fn any_webhook_secret_closes_the_door_to_unsigned_requests() {
        let unsigned = |secret| takes(&[secret], &[("x-gogs-event", "push")], PAYLOAD);
        assert!(unsigned(("admin.password", "x")) && unsigned(("webhook.gogs.secret", "")));
        assert!(!unsigned(("webhook.azuredevops.password", "x")));
        assert!(!unsigned(("webhook.gogs.secret", "$absent:key")));
    }

    #[test]
    fn an_unusable_size_leaves_the_default() {
        for (text, mebibytes) in [("2", 2), ("0", 50), ("-1", 50), ("2MB", 50)] {
            let settings = Settings::new("argocd", &[(MAX_PAYLOAD, text)]);
            let rules = Rules::new(&settings, &Secrets::default());
            assert_eq!(rules.max_payload_bytes, mebibytes << 20, "{text}");
        }
    }
}
