//! Streams of JSON values.

use serde_json::Value;

use crate::scalar::number;
use crate::stream::Piece;
use crate::{Cause, Document, Error, MAX_DEPTH};

/// The JSON values at the start of `text`, and the rest, which is YAML.
///
/// A text that starts with `{` may be either. kubectl settles on JSON once it has read two values.
pub(crate) fn leading_documents(text: &str) -> Result<(Vec<Document>, Piece<'_>), Error> {
    let mut documents = Vec::new();
    let mut rest = Piece { text, line: 1 };
    if !text.trim_start().starts_with('{') {
        return Ok((documents, rest));
    }
    loop {
        let mut values = serde_json::Deserializer::from_str(rest.text).into_iter::<Value>();
        match values.next() {
            None => return Ok((documents, rest.skip(rest.text.len()))),
            Some(Ok(mut value)) => {
                let line = rest.line_at(rest.text.len() - rest.text.trim_start().len());
                normalize(&mut value, 0).map_err(|cause| cause.at(line))?;
                documents.push(Document { value, line });
                rest = rest.skip(values.byte_offset());
            }
            Some(Err(_)) if documents.len() < 2 => return Ok((documents, rest)),
            Some(Err(error)) => {
                let message = error.to_string();
                let cause = message.split(" at line ").next().unwrap_or_default();
                let line = rest.line + error.line().saturating_sub(1);
                return Err(Cause::Syntax(format!("not valid JSON: {cause}")).at(line));
            }
        }
    }
}

/// Gives numbers the form that they have when read from YAML, and checks the nesting.
fn normalize(value: &mut Value, depth: usize) -> Result<(), Cause> {
    let child = |child| normalize(child, depth + 1);
    match value {
        Value::Array(_) | Value::Object(_) if depth == MAX_DEPTH => Err(Cause::TooDeep),
        Value::Array(items) => items.iter_mut().try_for_each(child),
        Value::Object(fields) => fields.values_mut().try_for_each(child),
        Value::Number(read) if !read.is_i64() => {
            *read = read.as_f64().and_then(number).ok_or(Cause::NotFinite)?;
            Ok(())
        }
        _ => Ok(()),
    }
}
