//! JSON pointers (RFC 6901).

use serde_json::Value;

use crate::Cause;
use crate::mask::{Mask, Step, position};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pointer(Vec<String>);

impl Pointer {
    pub fn parse(text: &str) -> Result<Self, Cause> {
        let tokens = text.strip_prefix('/').ok_or(Cause::NotAPointer)?.split('/');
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
            // What is missing is marked from where it is missing, so a long pointer costs no depth.
            let Some(next) = next else {
                mask.whole |= self.0.last().is_some_and(|last| std::ptr::eq(last, token));
                return;
            };
            value = next;
        }
        mask.whole = true;
    }
}
