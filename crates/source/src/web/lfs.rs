//! Downloads the files that Git LFS keeps outside a repository.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use tempfile::TempPath;
use ureq::http::Method;

use super::Asker;
use super::archive::{cannot_write, copy, verified};
use super::client::{Call, Client, follow};
use super::memo::Kept;
use crate::remote::web_url;
use crate::{FetchError, Freshness, RepoProblem, SourceError};

const MAX_POINTER_BYTES: u64 = 1024;
const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";

/// What Git holds in place of a large file.
pub(crate) struct Pointer {
    sha256: String,
    pub size: u64,
}

impl Pointer {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let rest = bytes.strip_prefix(b"version https://git-lfs.github.com/spec/v1")?;
        let text = str::from_utf8(rest).ok().filter(|it| it.len() as u64 <= MAX_POINTER_BYTES)?;
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name));
        Some(Self { sha256: field("oid sha256:")?.to_owned(), size: field("size ")?.parse().ok()? })
    }
}

struct LargeFile {
    path: TempPath,
    size: u64,
}

impl Kept for LargeFile {
    fn memory(&self) -> usize {
        256
    }

    fn file(&self) -> Option<(&Path, u64)> {
        Some((&self.path, self.size))
    }
}

#[derive(Deserialize)]
struct Batch {
    objects: (Object,),
}

#[derive(Deserialize)]
struct Object {
    #[serde(default)]
    actions: BTreeMap<String, Action>,
}

#[derive(Deserialize)]
struct Action {
    href: String,
    #[serde(default)]
    header: BTreeMap<String, String>,
}

impl Asker<'_> {
    /// The content that `pointer` stands for.
    pub async fn large_file(self, pointer: Pointer) -> Result<Vec<u8>, SourceError> {
        let (login, subject) =
            (self.authorization().await?, format!("{} {}", pointer.sha256, pointer.size));
        let ask =
            move |client: &Client, _| download(client, &pointer, login.as_deref()).map(Arc::new);
        let file = self.recall(&subject, Freshness::Cached, ask).await?;
        tokio::fs::read(&file.path).await.map_err(|error| SourceError::damaged(error.kind()))
    }
}

fn download(
    client: &Client,
    pointer: &Pointer,
    login: Option<&str>,
) -> Result<LargeFile, FetchError> {
    let mut url = web_url(&client.remote.url);
    if !matches!(url.scheme(), "https" | "http") {
        return Err(RepoProblem::LfsNeedsHttp.into());
    }
    let repository = url.path().trim_end_matches('/').trim_end_matches(".git");
    url.set_path(&format!("{repository}.git/info/lfs/objects/batch"));
    let objects = json!([{"oid": pointer.sha256, "size": pointer.size}]);
    let body = &json!({"operation": "download", "objects": objects}).to_string();
    let headers = &[("accept", MEDIA_TYPE), ("content-type", MEDIA_TYPE)];
    let call = Call { method: Method::POST, headers, body, ..Call::get(url.clone(), login) };
    let Batch { objects: (object,) } = client.json(client.send(&call)?, "reply about Git LFS")?;
    let action = object.actions.get("download").ok_or(RepoProblem::LfsMissing)?;

    let link = follow(&url, &action.href)?;
    let headers = action.header.iter().map(|(name, value)| (&**name, &**value));
    let (given, headers): (Vec<_>, Vec<_>) =
        headers.partition(|(name, _)| name.eq_ignore_ascii_case("authorization"));
    let login = given.first().map(|it| it.1).or(login.filter(|_| link.origin() == url.origin()));
    let response = client.send(&Call { headers: &headers, ..Call::get(link, login) })?;
    let (file, path) = client.shared.scratch.file().map_err(cannot_write)?.into_parts();
    let size = verified(client, response, Some(&pointer.sha256), |body| copy(body, file))?;
    if size == pointer.size {
        Ok(LargeFile { path, size })
    } else {
        Err(RepoProblem::Digest.into())
    }
}
