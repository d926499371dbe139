//! The functions that compute a value from one or two others.

use std::cmp::Ordering;

use jaq_core::ops::Cmp;
use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

use super::{Budget, MAX_BYTES, weight};
use crate::Cause;

/// A match cannot be interrupted, so its automaton is kept small and its text is paid for first.
const REGEX_BYTES: usize = 32 << 10;
const REGEX_STEPS: usize = 5000;
const REGEX_STEPS_PER_BYTE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Function {
    Add,
    Compare(Cmp),
    Contains,
    Downcase,
    EndsWith,
    Has,
    IndexOf,
    Keys,
    Length,
    Negate,
    StartsWith,
    Test { any_case: bool },
    ToString,
    Type,
}

/// The regular expressions that one evaluation has compiled.
#[derive(Default)]
pub(super) struct Regexes(std::collections::HashMap<(String, bool), Regex>);

impl Function {
    pub fn named(name: &str, arguments: usize) -> Option<Self> {
        Some(match (name, arguments) {
            ("ascii_downcase", 0) => Self::Downcase,
            ("contains", 1) => Self::Contains,
            ("endswith", 1) => Self::EndsWith,
            ("has", 1) => Self::Has,
            ("index", 1) => Self::IndexOf,
            ("keys", 0) => Self::Keys,
            ("length", 0) => Self::Length,
            ("startswith", 1) => Self::StartsWith,
            ("tostring", 0) => Self::ToString,
            ("type", 0) => Self::Type,
            _ => return None,
        })
    }

    /// `None` where jq raises an error, as for the wrong types.
    pub fn apply(
        self,
        [input, argument]: [&Value; 2],
        regexes: &mut Regexes,
        budget: &mut Budget,
    ) -> Result<Option<Value>, Cause> {
        budget.spend(self.cost(input, argument))?;
        let (Self::Test { any_case }, Value::String(text), Value::String(pattern)) =
            (self, input, argument)
        else {
            return Ok(self.compute(input, argument));
        };
        budget.spend(text.len() * REGEX_STEPS_PER_BYTE)?;
        let key = (pattern.clone(), any_case);
        if !regexes.0.contains_key(&key) {
            budget.spend(REGEX_STEPS)?;
            regexes.0.insert(key.clone(), regex(pattern, any_case)?);
        }
        Ok(Some(regexes.0[&key].is_match(text.as_bytes()).into()))
    }

    fn cost(self, input: &Value, argument: &Value) -> usize {
        match self {
            Self::Type => 1,
            Self::Has => weight(argument),
            Self::Length if !input.is_string() => 1,
            Self::Compare(_) if type_of(input) != type_of(argument) => 1,
            Self::Contains if !input.is_string() => weight(input).saturating_mul(weight(argument)),
            // Escapes make a text up to six times as long.
            Self::ToString => 6 * weight(input),
            _ => weight(input) + weight(argument),
        }
    }

    fn compute(self, input: &Value, argument: &Value) -> Option<Value> {
        use Value::{Array, Null, Number, Object, String};
        Some(match (self, input, argument) {
            (Self::Add, Null, value) | (Self::Add, value, Null) => value.clone(),
            (Self::Add, String(left), String(right)) => format!("{left}{right}").into(),
            (Self::Add, Array(left), Array(right)) => left.iter().chain(right).cloned().collect(),
            (Self::Add, ..) => (input.as_f64()? + argument.as_f64()?).into(),
            (Self::Compare(comparison), ..) => {
                comparison.run(&order(input, argument), &Ordering::Equal).into()
            }
            (Self::Contains, ..) if type_of(input) == type_of(argument) => {
                contains(input, argument).into()
            }
            (Self::Downcase, String(text), _) => text.to_ascii_lowercase().into(),
            (Self::EndsWith, String(text), String(end)) => text.ends_with(end).into(),
            (Self::Has, Null, _) => false.into(),
            (Self::Has, Object(map), String(name)) => map.contains_key(name).into(),
            (Self::Has, Array(list), Number(index)) => {
                (0.0..list.len() as f64).contains(&index.as_f64()?).into()
            }
            (Self::IndexOf, Null, _) => Null,
            (Self::IndexOf, String(text), String(part)) => {
                text.find(part).map(|at| text[..at].chars().count()).into()
            }
            (Self::IndexOf, Array(list), item) if !item.is_array() => {
                list.iter().position(|own| own == item).into()
            }
            (Self::Keys, Object(map), _) => sorted(map).into_keys().map(|name| &**name).collect(),
            (Self::Keys, Array(list), _) => (0..list.len()).collect(),
            (Self::Length, Null, _) => 0.into(),
            (Self::Length, String(text), _) => text.chars().count().into(),
            (Self::Length, Array(list), _) => list.len().into(),
            (Self::Length, Object(map), _) => map.len().into(),
            (Self::Length, ..) => input.as_f64()?.abs().into(),
            (Self::Negate, ..) => (-input.as_f64()?).into(),
            (Self::StartsWith, String(text), String(start)) => text.starts_with(start).into(),
            (Self::ToString, String(_), _) => input.clone(),
            (Self::ToString, ..) => input.to_string().into(),
            (Self::Type, ..) => type_of(input).1.into(),
            _ => return None,
        })
    }
}

/// As in Go, `\w` and `\d` stand for ASCII characters only.
pub(super) fn regex(pattern: &str, any_case: bool) -> Result<Regex, Cause> {
    let mut builder =
        RegexBuilder::new(Some(pattern).filter(|p| p.len() <= MAX_BYTES).ok_or(Cause::Regex)?);
    builder.unicode(false).case_insensitive(any_case);
    builder.size_limit(REGEX_BYTES).dfa_size_limit(REGEX_BYTES).build().map_err(|_| Cause::Regex)
}

/// A value's type: its rank in jq's order, and its name.
fn type_of(value: &Value) -> (u8, &'static str) {
    match value {
        Value::Null => (0, "null"),
        Value::Bool(_) => (1, "boolean"),
        Value::Number(_) => (2, "number"),
        Value::String(_) => (3, "string"),
        Value::Array(_) => (4, "array"),
        Value::Object(_) => (5, "object"),
    }
}

fn order(left: &Value, right: &Value) -> Ordering {
    fn in_turn<'a>(pairs: impl Iterator<Item = (&'a Value, &'a Value)>) -> Ordering {
        pairs.map(|(left, right)| order(left, right)).find(|o| o.is_ne()).unwrap_or(Ordering::Equal)
    }
    match (left, right) {
        (Value::Bool(left), Value::Bool(right)) => left.cmp(right),
        (Value::Number(left), Value::Number(right)) => {
            left.as_f64().partial_cmp(&right.as_f64()).unwrap_or(Ordering::Equal)
        }
        (Value::String(left), Value::String(right)) => left.cmp(right),
        (Value::Array(left), Value::Array(right)) => {
            in_turn(left.iter().zip(right)).then(left.len().cmp(&right.len()))
        }
        (Value::Object(left), Value::Object(right)) => {
            let (left, right) = (sorted(left), sorted(right));
            left.keys()
                .cmp(right.keys())
                .then_with(|| in_turn(left.into_values().zip(right.into_values())))
        }
        _ => type_of(left).cmp(&type_of(right)),
    }
}

fn sorted(map: &serde_json::Map<String, Value>) -> std::collections::BTreeMap<&String, &Value> {
    map.iter().collect()
}

fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::String(whole), Value::String(part)) => whole.contains(part),
        (Value::Array(whole), Value::Array(parts)) => {
            parts.iter().all(|part| whole.iter().any(|item| contains(item, part)))
        }
        (Value::Object(whole), Value::Object(parts)) => {
            parts.iter().all(|(name, part)| whole.get(name).is_some_and(|own| contains(own, part)))
        }
        _ => order(whole, part).is_eq(),
    }
}
