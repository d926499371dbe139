//! jq path expressions.
//!
//! jaq parses them. Its evaluator can be neither interrupted nor held to a memory limit, and
//! tenants write these expressions, so they run on an evaluator that pays for each step instead.

mod evaluate;
mod functions;
mod syntax;

use serde_json::Value;

use crate::Cause;
use crate::mask::Mask;

pub(crate) const MAX_BYTES: usize = 4096;
pub(crate) const MAX_DEPTH: usize = 100;
pub(crate) const MAX_STEPS: usize = 1_000_000;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct JqPath {
    text: String,
    expression: syntax::Expr,
}

impl JqPath {
    pub fn parse(text: &str) -> Result<Self, Cause> {
        Ok(Self { text: text.to_owned(), expression: syntax::parse(text)? })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Marks the places of `object` that the expression names.
    pub fn mark(&self, object: &Value, mask: &mut Mask, budget: &mut Budget) -> Result<(), Cause> {
        evaluate::mark(&self.expression, object, mask, budget)
    }
}

/// The work done for one object. A step is a small, fixed amount of both time and memory.
#[derive(Default)]
pub(crate) struct Budget {
    spent: usize,
}

impl Budget {
    fn spend(&mut self, steps: usize) -> Result<(), Cause> {
        self.spent = self.spent.saturating_add(steps);
        if self.spent > MAX_STEPS { Err(Cause::TooCostly) } else { Ok(()) }
    }
}

/// The steps that it takes to read or copy `value`.
fn weight(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text_weight(text),
        Value::Array(list) => list.iter().map(weight).sum(),
        Value::Object(map) => {
            MAP_WEIGHT
                + map
                    .iter()
                    .map(|(name, field)| 1 + text_weight(name) + weight(field))
                    .sum::<usize>()
        }
        _ => 0,
    }
}

/// Even a map of one entry allocates room for many.
const MAP_WEIGHT: usize = 10;

fn text_weight(text: &str) -> usize {
    text.len() / 32
}
