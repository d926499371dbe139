//! Applies a rule to an object.

use bulkhead_api::{Health, HealthState};
use serde_json::Value;

use super::syntax::{Line, Message, Rule, Step, Test};
use crate::object::{Lenient, UNOBSERVED, explanation, is_outdated};

/// A value that a path leads to.
#[derive(Clone, Copy)]
struct Found<'a> {
    value: &'a Value,
    /// The condition that the path went through.
    condition: Option<&'a Value>,
}

impl Rule {
    pub fn judge(&self, object: &Value) -> Option<Health> {
        let holds = |line: &&Line| line.tests.iter().all(|test| test.witness(object).is_some());
        let line = self.lines.iter().find(holds)?;
        Some(Health::new(line.state, line.explain(object)))
    }
}

impl Line {
    fn explain<'a>(&self, object: &'a Value) -> &'a str {
        let told = match (&self.message, self.tests.first()) {
            (Some(Message::Fixed(text)), _) => text,
            (Some(Message::At(path)), _) => first(object, path).text(),
            (None, _) if self.state == HealthState::Healthy => "",
            (None, Some(Test::Stale)) => UNOBSERVED,
            (None, test) => {
                let condition = test.and_then(|test| test.witness(object)?.condition);
                explanation(condition.unwrap_or(&object["status"]))
            }
        };
        match told {
            "" if self.state == HealthState::Progressing => "Its controller has not finished yet",
            told => told,
        }
    }
}

impl Test {
    /// What makes the test hold, if it does.
    fn witness<'a>(&self, object: &'a Value) -> Option<Found<'a>> {
        let whole = Found { value: object, condition: None };
        match self {
            Self::Stale => is_outdated(&object["status"], object).then_some(whole),
            Self::Not(test) => test.witness(object).is_none().then_some(whole),
            Self::Set(path) => whole.find(object, path, &is_set),
            Self::OneOf(path, choices) => whole.find(object, path, &|value| {
                choices.iter().any(|choice| match choice.strip_suffix('*') {
                    Some(start) => value.text().starts_with(start),
                    None => value == choice,
                })
            }),
            Self::Less(left, right) => {
                is_less(first(object, left), first(object, right)).then_some(whole)
            }
        }
    }
}

impl<'a> Found<'a> {
    /// The first value along `path` from here that is `wanted`.
    fn find(self, object: &Value, path: &[Step], wanted: &dyn Fn(&Value) -> bool) -> Option<Self> {
        let Some((step, rest)) = path.split_first() else {
            return wanted(self.value).then_some(self);
        };
        let go_on = |value, condition| Self { value, condition }.find(object, rest, wanted);
        match *step {
            Step::Field(name) => go_on(self.value.get(name)?, self.condition),
            Step::EachItem => self.value.items().iter().find_map(|item| go_on(item, None)),
            Step::Condition { name, ever } => self.value["conditions"]
                .items()
                .iter()
                .filter(|entry| entry["type"] == name && (ever || !is_outdated(entry, object)))
                .find_map(|entry| go_on(entry, Some(entry))),
        }
    }
}

fn first<'a>(object: &'a Value, path: &[Step]) -> &'a Value {
    let found = Found { value: object, condition: None }.find(object, path, &|_| true);
    found.map_or(&Value::Null, |found| found.value)
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(set) => *set,
        Value::Number(_) | Value::Object(_) => true,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
    }
}

fn is_less(left: &Value, right: &Value) -> bool {
    match (number(left), number(right)) {
        (Some(left), Some(right)) => left < right,
        // Kubernetes writes times in UTC and at one width, so they sort as text.
        (None, None) => left.text() < right.text(),
        _ => false,
    }
}

/// An absent count is 0, and `2/3` is 2.
fn number(value: &Value) -> Option<i64> {
    match value {
        Value::String(text) => text.split('/').next()?.parse().ok(),
        _ => Some(value.count()),
    }
}
