//! JSON pointers (RFC 6901).

use serde_json::Value;

use crate::Cause;
use crate::jq::MAX_DEPTH;
use crate::mask::{Mask, Step, position};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pointer(Vec<String>);

impl Pointer {
    pub fn parse(text: &str) -> Result<Self, Cause> {
        let tokens = text.strip_prefix('/').ok_or(Cause::NotAPointer)?.split('/');
        if tokens.clone().count() > MAX_DEPTH {
            return Err(Cause::TooLarge);
        }
        Ok(Self(tokens.map(|token| token.replace("~1", "/").replace("~0", "~")).collect()))
    }

    pub fn mark(&self, mut value: &Value, mut mask: &mut Mask) {
        for token in &self.0 {
            let (step, next) = match value {
                Value::Array(list) => {
                    let index = token.parse().ok().and_then(|index| position(index, list.len()));
                    let Some(index) = index else { return };
                    (Step::Item(index), list.get(index))
                }
                _ => (Step::Field(token), value.get(token)),
            };
            mask = mask.at([step]);
            value = next.unwrap_or(&Value::Null);
        }
        mask.whole = true;
    }
}
