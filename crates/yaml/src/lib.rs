//! Reads YAML and JSON as kubectl does.
//!
//! kubectl cuts a stream at `---` lines, reads each piece by the rules of YAML 1.1 and turns it
//! into JSON. So `yes` is a boolean, `0644` is octal, keys become strings and the last of two equal
//! keys wins. Time and memory are linear in the text, plus what the limits here allow for aliases.

mod aliases;
mod compose;
mod error;
mod json;
mod scalar;
mod stream;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use error::{Cause, Error};

/// How deep mappings and lists may nest. `serde_json` reads 127 levels, and an object must still
/// be readable once the API server has described it in `managedFields` and put it in a list.
pub const MAX_DEPTH: usize = 120;

/// How many nodes the aliases of one text may copy.
pub const MAX_ALIAS_NODES: usize = 200_000;

/// How many bytes of keys and values the aliases of one text may copy.
pub const MAX_ALIAS_BYTES: usize = 8 << 20;

/// One document of a stream.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    /// The content, never null.
    pub value: Value,
    /// The line on which the content starts, counted from 1.
    pub line: usize,
}

/// Reads a stream of YAML or JSON documents, leaving out those that are empty or null.
pub fn documents(text: &str) -> Result<Vec<Document>, Error> {
    let text = &*stream::without_bare_returns(text.strip_prefix(stream::BOM).unwrap_or(text));
    let (mut documents, rest) = json::leading_documents(text)?;
    let mut budget = aliases::Budget::default();
    for piece in stream::split(rest)? {
        documents.extend(compose::document(piece, &mut budget)?);
    }
    documents.retain(|document| !document.value.is_null());
    Ok(documents)
}

/// Reads a setting of one document. An empty text is `T`'s `None`, empty mapping or empty list.
pub fn from_str<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    let decode = |value: Value, line| {
        serde_path_to_error::deserialize(value).map_err(|error| Cause::from(error).at(line))
    };
    let mut documents = documents(text)?.into_iter();
    match (documents.next(), documents.next()) {
        (_, Some(second)) => Err(Cause::SeveralDocuments.at(second.line)),
        (Some(only), None) => decode(only.value, only.line),
        (None, None) => decode(Value::Null, 1)
            .or_else(|_| decode(json!({}), 1))
            .or_else(|error| decode(json!([]), 1).or(Err(error))),
    }
}
