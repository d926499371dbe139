//! The Secrets of the control namespace that hold the server's settings.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bulkhead_api::StringMap;
use bulkhead_cluster::{Client, Mirror, Resource, Scope};
use serde::Deserialize;

pub(crate) const MAIN: &str = "argocd-secret";
pub(crate) const TLS: &str = "argocd-server-tls";
/// Selects the Secrets that a `$name:key` reference may name.
const REFERABLE: &str = "app.kubernetes.io/part-of=argocd";

/// Values by the name of their Secret and their key. Not `Debug`, so that no log can quote them.
#[derive(Default)]
pub(crate) struct Secrets(BTreeMap<String, BTreeMap<String, Vec<u8>>>);

/// A reference that leads to no value. It is not quoted, since it may be a password after all.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "it starts with `$` and names no value; write `$KEY` for another key of {MAIN}, \
     or `$SECRET:KEY` for a Secret with the label {REFERABLE}"
)]
pub(crate) struct Dangling;

impl Secrets {
    /// The value without the byte order mark and the line end that a file brings along. A blank
    /// value counts as absent.
    pub fn get(&self, secret: &str, key: &str) -> Option<&[u8]> {
        let value = self.0.get(secret)?.get(key)?;
        let value = value.strip_prefix("\u{feff}".as_bytes()).unwrap_or(value).trim_ascii();
        (!value.is_empty()).then_some(value)
    }

    /// The value of `key` in `argocd-secret`, or the value that it refers to.
    pub fn resolve(&self, key: &str) -> Option<Result<&[u8], Dangling>> {
        let value = self.get(MAIN, key)?;
        let is_name =
            |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c));
        let reference = str::from_utf8(value).ok().and_then(|text| text.strip_prefix('$'));
        let Some(reference) = reference.filter(is_name) else { return Some(Ok(value)) };
        let (secret, key) = reference.split_once(':').unwrap_or((MAIN, reference));
        Some(self.get(secret, key).ok_or(Dangling))
    }

    /// Whether `argocd-secret` has a value under a key that starts with `prefix`.
    pub fn has_any(&self, prefix: &str) -> bool {
        let mut keys = self.0.get(MAIN).into_iter().flat_map(BTreeMap::keys);
        keys.any(|key| key.starts_with(prefix) && self.get(MAIN, key).is_some())
    }

    pub fn insert(&mut self, secret: &str, key: &str, value: impl Into<Vec<u8>>) {
        self.0.entry(secret.to_owned()).or_default().insert(key.to_owned(), value.into());
    }
}

#[derive(PartialEq, Deserialize)]
struct Encoded {
    #[serde(default)]
    data: StringMap,
}

/// The watches behind [`Secrets`]. Those by name come last, and so win.
pub(crate) struct Watched([Mirror<Encoded>; 3]);

impl Watched {
    pub async fn start(client: &Client, control_namespace: &str) -> Self {
        let all = || Scope::all(Resource::SECRETS).in_namespace(control_namespace);
        let mirrors = tokio::join!(
            Mirror::start(client, all().labelled(REFERABLE)),
            Mirror::start(client, all().named(MAIN)),
            Mirror::start(client, all().named(TLS)),
        );
        Self(mirrors.into())
    }

    pub async fn changed(&mut self) {
        let [referable, main, tls] = &mut self.0;
        tokio::select! {
            () = referable.changed() => {}
            () = main.changed() => {}
            () = tls.changed() => {}
        }
    }

    pub fn current(&self) -> Secrets {
        let mut secrets = Secrets::default();
        for mirror in &self.0 {
            for (id, secret) in mirror.current().iter() {
                for (key, value) in &secret.data {
                    // The API server wrote the base64.
                    let value = BASE64_STANDARD.decode(value).unwrap_or_default();
                    secrets.insert(&id.name, key, value);
                }
            }
        }
        secrets
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_itself_or_what_it_refers_to() {
        let cases = [
            ("plain", Some(Ok("plain"))),
            ("\u{feff}saved\r\n", Some(Ok("saved"))),
            ("$up3r s3cret!", Some(Ok("$up3r s3cret!"))),
            ("$other.key", Some(Ok("near"))),
            ("$hooks:token\n", Some(Ok("far"))),
            ("$hooks:absent", Some(Err(Dangling))),
            ("$hooks:blank", Some(Err(Dangling))),
            ("$absent", Some(Err(Dangling))),
            (" \n", None),
        ];
        let mut secrets = Secrets::default();
        secrets.insert(MAIN, "other.key", "near");
        secrets.insert("hooks", "token", "far\n");
        secrets.insert("hooks", "blank", "");
        for (value, expected) in cases {
            secrets.insert(MAIN, "key", value);
            assert_eq!(secrets.resolve("key"), expected.map(|it| it.map(str::as_bytes)), "{value}");
        }
    }
}
