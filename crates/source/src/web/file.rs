//! Single files that a kustomization or a list of value files names by URL.

use std::sync::Arc;

use url::Url;

use super::Asker;
use super::archive::copy;
use super::client::{Call, Client};
use super::memo::Kept;
use crate::{Freshness, SourceError};

const MAX_FILE_BYTES: u64 = 16 << 20;

struct File(Arc<[u8]>);

impl Kept for File {
    fn memory(&self) -> usize {
        self.0.len()
    }
}

impl Asker<'_> {
    /// The remote is a file, and `query` is the rest of its URL.
    pub async fn download_file(
        self,
        query: Option<&str>,
        freshness: Freshness,
    ) -> Result<Arc<[u8]>, SourceError> {
        let mut url: Url = crate::remote::web_url(&self.remote.url);
        url.set_query(query);
        let download = move |client: &Client, _| {
            let (response, mut bytes) = (client.send(&Call::get(url, None))?, Vec::new());
            client.read(response, MAX_FILE_BYTES, |body| copy(body, &mut bytes))?;
            Ok(Arc::new(File(bytes.into())))
        };
        Ok(self.recall(query.unwrap_or_default(), freshness, download).await?.0.clone())
    }
}
