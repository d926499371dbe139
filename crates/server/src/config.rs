//! What the settings and Secrets say about the server, kept current.

use std::sync::Arc;

use bulkhead_api::Settings;
use bulkhead_cluster::{Client, Followed};
use rustls::ServerConfig;

use crate::secrets::{Secrets, Watched};
use crate::{tls, webhook};

pub(crate) struct Config {
    /// `None` if TLS is off.
    pub tls: Option<Arc<ServerConfig>>,
    /// What a proxy leaves in front of each path: empty, or such as `/argocd`.
    pub root_path: String,
    pub webhook: webhook::Rules,
}

impl Config {
    pub async fn follow(
        client: &Client,
        mut settings: Followed<Settings>,
        self_signed: tls::Pair,
    ) -> Followed<Self> {
        let mut secrets = Watched::start(client, &settings.current().control_namespace).await;
        let first = Self::new(&settings.current(), &secrets.current(), &self_signed);
        Followed::spawn(first, |sender| async move {
            loop {
                tokio::select! {
                    () = settings.changed() => {}
                    () = secrets.changed() => {}
                }
                let next = Self::new(&settings.current(), &secrets.current(), &self_signed);
                sender.send_replace(Arc::new(next));
            }
        })
    }

    fn new(settings: &Settings, secrets: &Secrets, self_signed: &tls::Pair) -> Self {
        let is_insecure =
            settings.get("server.insecure").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let segments = settings.get("server.rootpath").unwrap_or_default().split('/');
        Self {
            tls: (!is_insecure).then(|| Arc::new(tls::config(settings, secrets, self_signed))),
            root_path: segments.filter(|it| !it.is_empty()).flat_map(|it| ["/", it]).collect(),
            webhook: webhook::Rules::new(settings, secrets),
        }
    }
}
