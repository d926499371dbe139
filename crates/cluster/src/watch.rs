//! Lists a collection in pages, then follows it, for as long as it is asked.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use futures::TryStreamExt;
use futures::stream::{BoxStream, StreamExt};
use http_body_util::BodyExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use crate::{ApiError, Client, Named, Refused, Request, Resource};

const PAGE_SIZE: &str = "250";
/// The API server ends a watch after this long. One that outlives it has lost its connection.
const WATCH_SECONDS: u64 = 290;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

/// Which objects to list or watch.
#[derive(Clone, Debug)]
pub struct Scope {
    resource: Resource,
    namespace: String,
    labels: String,
    fields: String,
    metadata_only: bool,
}

impl Scope {
    /// Every object of `resource`, in all namespaces.
    pub fn all(resource: Resource) -> Self {
        let (namespace, labels, fields) = Default::default();
        Self { resource, namespace, labels, fields, metadata_only: false }
    }

    /// Only those in `namespace`, unless that is empty.
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..self }
    }

    /// Only those that match a label selector.
    pub fn labelled(self, selector: &str) -> Self {
        Self { labels: selector.to_owned(), ..self }
    }

    /// Only the one of this name.
    pub fn named(self, name: &str) -> Self {
        Self { fields: format!("metadata.name={name}"), ..self }
    }

    /// Only their metadata.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    pub(crate) fn resource(&self) -> &Resource {
        &self.resource
    }

    fn request(&self) -> Request {
        Request::collection(&self.resource, &self.namespace)
            .param("labelSelector", &self.labels)
            .param("fieldSelector", &self.fields)
    }

    async fn page(&self, client: &Client, limit: &str, token: &str) -> Result<Page, ApiError> {
        let request = self.request().param("limit", limit).param("continue", token);
        client.send(&if self.metadata_only { request.metadata_list() } else { request }).await
    }

    /// Hands each object to `visit`, a page at a time.
    pub async fn list(
        &self,
        client: &Client,
        mut visit: impl FnMut(RawObject),
    ) -> Result<(), ApiError> {
        let mut token = String::new();
        loop {
            let page = self.page(client, PAGE_SIZE, &token).await?;
            for json in page.items.into_iter().flatten() {
                visit(RawObject::new(json)?);
            }
            token = page.metadata.r#continue;
            if token.is_empty() {
                return Ok(());
            }
        }
    }

    /// Whether there is any such object.
    pub async fn any(&self, client: &Client) -> Result<bool, ApiError> {
        let page = self.page(client, "1", "").await?;
        Ok(page.items.is_some_and(|items| !items.is_empty())
            || !page.metadata.r#continue.is_empty())
    }
}

/// An object that is not decoded yet, so that a malformed one troubles no other.
pub struct RawObject {
    /// Its namespace and name.
    pub id: Named,
    /// Its `resourceVersion`.
    pub version: String,
    /// The whole object. Items of a list of a built-in kind lack `apiVersion` and `kind`.
    pub json: Box<RawValue>,
}

impl RawObject {
    fn new(json: Box<RawValue>) -> Result<Self, ApiError> {
        let Envelope { metadata } = serde_json::from_str(json.get())?;
        let id = Named { namespace: metadata.namespace, name: metadata.name };
        Ok(Self { id, version: metadata.resource_version, json })
    }

    /// Decodes it.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        Ok(serde_json::from_str(self.json.get())?)
    }
}

/// Whether `version` is later than `other`, for two `resourceVersion`s of one kind.
pub fn is_newer(version: &str, other: &str) -> bool {
    (version.len(), version) > (other.len(), other)
}

/// What a [`Watcher`] saw.
pub enum Change {
    /// The object exists in this state.
    Applied(RawObject),
    /// The object is gone, or no longer in the scope.
    Deleted(RawObject),
    /// A list is complete: whatever it did not name is gone.
    Listed(Listing),
    /// A request failed. The watcher waits and tries again.
    Failed(ApiError),
}

/// What a complete list held.
#[derive(Default)]
pub struct Listing {
    /// Every object in it.
    pub present: HashSet<Named>,
    /// The `resourceVersion` at which it was taken.
    pub version: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    name: String,
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct Envelope {
    metadata: Metadata,
}

#[derive(Deserialize)]
struct Page {
    metadata: Metadata,
    items: Option<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
struct Line {
    r#type: String,
    object: Box<RawValue>,
}

enum State {
    Listing {
        token: String,
        present: HashSet<Named>,
    },
    Connecting {
        version: String,
    },
    Watching {
        version: String,
        lines: BoxStream<'static, Result<String, ApiError>>,
        until: Instant,
    },
}

impl State {
    fn start() -> Self {
        Self::Listing { token: String::new(), present: HashSet::new() }
    }
}

/// Follows the objects of a [`Scope`].
pub struct Watcher {
    client: Client,
    scope: Scope,
    state: State,
    pending: VecDeque<Change>,
    backoff: Duration,
    not_before: Option<Instant>,
}

impl Watcher {
    /// Nothing is requested before the first call of [`Watcher::next`].
    pub fn new(client: &Client, scope: Scope) -> Self {
        Self {
            client: client.clone(),
            scope,
            state: State::start(),
            pending: VecDeque::new(),
            backoff: FIRST_BACKOFF,
            not_before: None,
        }
    }

    /// The next change. Cancelling the future loses none.
    pub async fn next(&mut self) -> Change {
        loop {
            if let Some(change) = self.pending.pop_front() {
                return change;
            }
            if let Some(instant) = self.not_before {
                sleep_until(instant).await;
                self.not_before = None;
            }
            let Err(error) = self.step().await else { continue };
            // A list after every failure tells the caller when its view is whole again.
            self.state = State::start();
            self.not_before = Some(Instant::now() + self.backoff);
            self.backoff = (self.backoff * 2).min(LONGEST_BACKOFF);
            if error.code() != Some(410) {
                return Change::Failed(error);
            }
        }
    }

    async fn step(&mut self) -> Result<(), ApiError> {
        match &mut self.state {
            State::Listing { token, present } => {
                let page = self.scope.page(&self.client, PAGE_SIZE, token).await?;
                for json in page.items.into_iter().flatten() {
                    let object = RawObject::new(json)?;
                    present.insert(object.id.clone());
                    self.pending.push_back(Change::Applied(object));
                }
                *token = page.metadata.r#continue;
                if token.is_empty() {
                    let version = page.metadata.resource_version;
                    let listing =
                        Listing { present: std::mem::take(present), version: version.clone() };
                    self.pending.push_back(Change::Listed(listing));
                    self.state = State::Connecting { version };
                }
            }
            State::Connecting { version } => {
                let until = Instant::now() + Duration::from_secs(WATCH_SECONDS + 10);
                let lines = timeout_at(until, open(&self.client, &self.scope, version)).await;
                let lines =
                    lines.map_err(|_| ApiError::TimedOut(Duration::from_secs(WATCH_SECONDS)))??;
                self.state = State::Watching { version: std::mem::take(version), lines, until };
            }
            State::Watching { version, lines, until } => {
                let Ok(Some(Ok(line))) = timeout_at(*until, lines.next()).await else {
                    self.not_before = Some(Instant::now() + FIRST_BACKOFF);
                    self.state = State::Connecting { version: std::mem::take(version) };
                    return Ok(());
                };
                let Line { r#type, object } = serde_json::from_str(&line)?;
                if r#type == "ERROR" {
                    return Err(serde_json::from_str::<Refused>(object.get())?.into());
                }
                let object = RawObject::new(object)?;
                version.clone_from(&object.version);
                self.backoff = FIRST_BACKOFF;
                match r#type.as_str() {
                    "ADDED" | "MODIFIED" => self.pending.push_back(Change::Applied(object)),
                    "DELETED" => self.pending.push_back(Change::Deleted(object)),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

async fn open(
    client: &Client,
    scope: &Scope,
    version: &str,
) -> Result<BoxStream<'static, Result<String, ApiError>>, ApiError> {
    let request = scope
        .request()
        .param("watch", "true")
        .param("resourceVersion", version)
        .param("allowWatchBookmarks", "true")
        .param("timeoutSeconds", &WATCH_SECONDS.to_string());
    let request = if scope.metadata_only { request.metadata_only() } else { request };
    let chunks = client.open(&request).await?.into_data_stream().map_err(std::io::Error::other);
    let lines = FramedRead::new(StreamReader::new(chunks), LinesCodec::new());
    Ok(lines.map_err(|error| ApiError::unreachable(&error)).boxed())
}
