//! Secrets: checked before they are sent, and kept out of messages.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

/// What is wrong with a Secret. It names keys, never values.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SecretError {
    /// `data` or `stringData` is not a map.
    #[error("`{0}` must be a map of strings")]
    NotAMap(&'static str),
    /// A value is a number, a boolean, a list or a map.
    #[error("the value of `{0}.{1}` is not a string; put it in quotes")]
    NotAString(&'static str, String),
    /// A value of `data` cannot be decoded.
    #[error("the value of `data.{0}` is not base64; encode it, or move it to `stringData`")]
    NotBase64(String),
}

/// Moves `stringData` into `data`. Ownership of `stringData` would not cover the stored keys, so a
/// key that left the manifest would stay in the cluster.
pub(crate) fn encode(secret: &mut Value) -> Result<(), SecretError> {
    let mut data = serde_json::Map::new();
    for field in ["data", "stringData"] {
        let entries = match secret.as_object_mut().and_then(|secret| secret.remove(field)) {
            None | Some(Value::Null) => continue,
            Some(Value::Object(entries)) => entries,
            Some(_) => return Err(SecretError::NotAMap(field)),
        };
        for (key, value) in entries {
            let text = match &value {
                Value::String(text) => text,
                Value::Null => "",
                _ => return Err(SecretError::NotAString(field, key)),
            };
            let bytes = if field == "data" { decode(text) } else { Some(text.into()) };
            let Some(bytes) = bytes else { return Err(SecretError::NotBase64(key)) };
            data.insert(key, STANDARD.encode(bytes).into());
        }
    }
    if !data.is_empty() {
        secret["data"] = data.into();
    }
    Ok(())
}

/// Decodes as Go does, which skips line breaks and does not mind stray bits in the last character.
fn decode(text: &str) -> Option<Vec<u8>> {
    use base64::engine::general_purpose::{GeneralPurpose, PAD};
    const LIKE_GO: GeneralPurpose =
        GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true));
    LIKE_GO.decode(text.replace(['\r', '\n'], "")).ok()
}

/// Whether `message` shows a value of one of `secrets`, plain, quoted or in base64. Single lines
/// count too, since a message may quote a part of a long value.
pub fn is_leaked_by<'a>(message: &str, secrets: impl IntoIterator<Item = &'a Value>) -> bool {
    let values = secrets.into_iter().filter_map(|secret| secret["data"].as_object()).flatten();
    values.filter_map(|(_, value)| value.as_str()).any(|encoded| {
        let plain = String::from_utf8_lossy(&decode(encoded).unwrap_or_default()).into_owned();
        let quoted = plain.escape_debug().to_string();
        let forms = [encoded, &quoted].into_iter().chain(plain.lines().map(str::trim));
        forms.filter(|form| !form.is_empty()).any(|form| message.contains(form))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn string_data_wins_and_line_breaks_in_base64_go() {
        let mut secret = json!({"data": {"a": "b2xk", "b": "aGVs\nbG8=\n"}, "stringData": {"a": "new", "c": null}});
        encode(&mut secret).unwrap();
        assert_eq!(secret, json!({"data": {"a": "bmV3", "b": "aGVsbG8=", "c": ""}}));
    }

    #[test]
    fn errors_name_the_key_and_not_the_value() {
        for mut secret in [json!({"stringData": {"pin": 4711}}), json!({"data": {"pin": "4711!"}})]
        {
            let message = encode(&mut secret).unwrap_err().to_string();
            assert!(message.contains("pin") && !message.contains("4711"), "{message}");
        }
    }

    #[test]
    fn finds_a_value_in_any_form() {
        let mut secret = json!({"stringData": {"key": "first \"line\"\nsecond", "empty": ""}});
        encode(&mut secret).unwrap();
        let encoded = secret["data"]["key"].as_str().unwrap();
        for message in ["got second!", "got first \\\"line\\\"\\nsecond", encoded] {
            assert!(is_leaked_by(message, [&secret]), "{message}");
        }
        assert!(!is_leaked_by("quota exceeded", [&secret]));
    }
}
