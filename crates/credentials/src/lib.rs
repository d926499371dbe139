//! Keeps the credentials of sources current with the cluster's Secrets and ConfigMaps.

use std::collections::BTreeSet;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bulkhead_api::StringMap;
use bulkhead_api::names::label::SECRET_TYPE;
use bulkhead_cluster::{Client, Mirror, Resource, Scope};
use bulkhead_source::{Credentials, RepoSecret, Sources, Trust};
use serde::Deserialize;

const TEMPLATE: &str = "repo-creds";
const MAX_SECRET_BYTES: usize = 64 << 10;
/// How long the start waits for the Secrets of tenants, which an installation may not be allowed
/// to list.
const PATIENCE: Duration = Duration::from_secs(10);

/// Returns once `sources` has the credentials of now. The future that it returns keeps them
/// current, and never ends.
pub async fn follow(
    client: &Client,
    control_namespace: &str,
    sources: Sources,
) -> impl Future<Output = ()> + Send + use<> {
    let secrets = Scope::all(Resource::SECRETS)
        .labelled(&format!("{SECRET_TYPE} in (repository,{TEMPLATE})"));
    let config_map = |name| {
        Mirror::start(
            client,
            Scope::all(Resource::CONFIG_MAPS).in_namespace(control_namespace).named(name),
        )
    };
    let (own_client, everywhere) = (client.clone(), secrets.clone());
    let mut listing = Box::pin(async move { Mirror::start(&own_client, everywhere).await });
    let (tenants, central, known_hosts, authorities, signing_keys) = tokio::join!(
        tokio::time::timeout(PATIENCE, &mut listing),
        Mirror::start(client, secrets.in_namespace(control_namespace)),
        config_map("argocd-ssh-known-hosts-cm"),
        config_map("argocd-tls-certs-cm"),
        config_map("argocd-gpg-keys-cm"),
    );
    let (namespace, tenants, logged) =
        (control_namespace.to_owned(), tenants.ok(), BTreeSet::new());
    let mut seen =
        Seen { namespace, central, tenants, known_hosts, authorities, signing_keys, logged };
    sources.set_credentials(seen.credentials());
    async move {
        loop {
            let of_tenants = async {
                match &mut seen.tenants {
                    Some(tenants) => tenants.changed().await,
                    unlisted => *unlisted = Some((&mut listing).await),
                }
            };
            tokio::select! {
                () = of_tenants => {}
                () = seen.central.changed() => {}
                () = seen.known_hosts.changed() => {}
                () = seen.authorities.changed() => {}
                () = seen.signing_keys.changed() => {}
            }
            let started = tokio::time::Instant::now();
            sources.set_credentials(seen.credentials());
            // However fast a tenant edits its Secrets, they get a tenth of one thread.
            tokio::time::sleep(started.elapsed() * 9).await;
        }
    }
}

struct Seen {
    namespace: String,
    central: Mirror<Secret>,
    /// Those of all namespaces, once they could be listed.
    tenants: Option<Mirror<Secret>>,
    known_hosts: Mirror<ConfigMap>,
    authorities: Mirror<ConfigMap>,
    signing_keys: Mirror<ConfigMap>,
    logged: BTreeSet<String>,
}

impl Seen {
    fn credentials(&mut self) -> Credentials {
        let (central, tenants) =
            (self.central.current(), self.tenants.as_ref().map(Mirror::current));
        let tenants = tenants.iter().flat_map(|all| all.iter());
        let all = tenants.filter(|(id, _)| id.namespace != self.namespace).chain(central.iter());
        let secrets: Vec<_> = all.map(|(_, secret)| secret.0.clone()).collect();
        let data = |mirror: &Mirror<ConfigMap>| -> StringMap {
            mirror.current().values().flat_map(|map| map.data.clone()).collect()
        };
        let trust = Trust {
            known_hosts: data(&self.known_hosts).remove("ssh_known_hosts").unwrap_or_default(),
            authorities: data(&self.authorities),
            signing_keys: data(&self.signing_keys),
        };
        let credentials = Credentials::new(&self.namespace, &secrets, trust);
        let problems: BTreeSet<_> = credentials.problems().iter().cloned().collect();
        for problem in problems.difference(&self.logged) {
            tracing::warn!(problem, "ignoring a repository Secret");
        }
        self.logged = problems;
        credentials
    }
}

#[derive(PartialEq, Deserialize)]
struct ConfigMap {
    #[serde(default)]
    data: StringMap,
}

#[derive(PartialEq, Deserialize)]
#[serde(try_from = "EncodedSecret")]
struct Secret(RepoSecret);

#[derive(Deserialize)]
struct EncodedSecret {
    metadata: Metadata,
    #[serde(default)]
    data: StringMap,
}

#[derive(Deserialize)]
struct Metadata {
    namespace: String,
    name: String,
    labels: StringMap,
}

impl TryFrom<EncodedSecret> for Secret {
    type Error = &'static str;

    fn try_from(EncodedSecret { metadata, data }: EncodedSecret) -> Result<Self, Self::Error> {
        if data.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_SECRET_BYTES
        {
            return Err("a repository Secret may hold 64 KiB of base64");
        }
        let decode = |(key, value): (String, String)| {
            let bytes = BASE64_STANDARD.decode(value).map_err(|_| "a value is not base64")?;
            Ok((key, String::from_utf8_lossy(&bytes).into_owned()))
        };
        let data = data.into_iter().map(decode).collect::<Result<_, Self::Error>>()?;
        let Metadata { namespace, name, labels } = metadata;
        let is_template = labels.get(SECRET_TYPE).is_some_and(|kind| kind == TEMPLATE);
        Ok(Self(RepoSecret { namespace, name, is_template, data }))
    }
}
