//! Follows every Application through one watch, so that waiting costs next to nothing.

use std::collections::HashMap;

use anyhow::{Context, Result};
use bulkhead_sandbox::{Client, DEADLINE, Object};
use futures::StreamExt;
use futures::stream::BoxStream;
use serde::Deserialize;

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: String,
    object: Box<serde_json::value::RawValue>,
}

#[derive(Deserialize)]
struct Application {
    metadata: Metadata,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize)]
struct Metadata {
    name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    sync: Verdict,
    health: Verdict,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Verdict {
    status: String,
}

pub struct Fleet {
    client: Client,
    size: usize,
    events: BoxStream<'static, serde_json::Result<Event>>,
    /// By name, which the workload keeps unique across namespaces.
    apps: HashMap<String, Status>,
}

impl Fleet {
    /// Returns once all `size` Applications have been seen.
    pub async fn watch(client: &Client, size: usize) -> Result<Self> {
        // An ended stream makes the first wait open the watch.
        let events = futures::stream::empty().boxed();
        let mut fleet = Self { client: client.clone(), size, events, apps: HashMap::new() };
        fleet.until_all("present", |_| true).await?;
        Ok(fleet)
    }

    pub async fn until_synced(&mut self) -> Result<()> {
        self.until_all("Synced", |app| app.sync.status == "Synced").await
    }

    pub async fn until_healthy(&mut self) -> Result<()> {
        self.until_all("Healthy", |app| app.health.status == "Healthy").await
    }

    /// Gives up when no further app has got there for [`DEADLINE`].
    async fn until_all(&mut self, what: &str, wanted: fn(&Status) -> bool) -> Result<()> {
        let mut done = self.apps.values().filter(|app| wanted(app)).count();
        let (mut best, mut deadline) = (done, tokio::time::Instant::now() + DEADLINE);
        while done < self.size {
            let app =
                tokio::time::timeout_at(deadline, self.next()).await.with_context(|| {
                    let straggler = self.apps.iter().find(|(_, app)| !wanted(app));
                    format!(
                        "only {done} of {} apps are {what}; one of the rest: {straggler:?}",
                        self.size
                    )
                })??;
            done += usize::from(wanted(&app.status));
            let before = self.apps.insert(app.metadata.name, app.status);
            done -= usize::from(before.as_ref().is_some_and(wanted));
            if done > best {
                (best, deadline) = (done, tokio::time::Instant::now() + DEADLINE);
            }
        }
        Ok(())
    }

    async fn next(&mut self) -> Result<Application> {
        loop {
            match self.events.next().await.transpose()? {
                Some(event) if event.kind != "ERROR" => {
                    return Ok(serde_json::from_str(event.object.get())?);
                }
                _ => self.events = self.client.watch(&Object::application("", "")).await?.boxed(),
            }
        }
    }
}
