//! Kubernetes label selectors.

use std::str::FromStr;
use std::sync::LazyLock;

use bulkhead_api::StringMap;
use regex::Regex;
use serde::Deserialize;

use crate::namespaces::split_list;

/// Selects objects by their labels. The default selects everything.
///
/// It is parsed from kubectl's notation (`tier=gold,team in (a,b),!legacy`) or deserialized from
/// `matchLabels` and `matchExpressions`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct LabelSelector {
    match_labels: StringMap,
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// A part of a selector that cannot be read.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a label requirement: write KEY, !KEY, KEY=VALUE, KEY!=VALUE or KEY in (A,B)")]
pub struct SelectorError(String);

impl LabelSelector {
    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &StringMap) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.holds(labels))
    }
}

impl FromStr for LabelSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, SelectorError> {
        let read = |part: &str| Requirement::parse(part).ok_or_else(|| SelectorError(part.into()));
        let match_expressions = split_list(text).into_iter().map(read).collect::<Result<_, _>>()?;
        Ok(Self { match_labels: StringMap::new(), match_expressions })
    }
}

impl Requirement {
    fn parse(text: &str) -> Option<Self> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            let form = r"(?x-u) ^ (?: !\s*(?<absent>[\w./-]+) | (?<key>[\w./-]+)
                (?: \s*(?<sign>==?|!=)\s*(?<value>[\w.-]*)
                  | \s+(?<word>in|notin)\s*\((?<values>[\w.,\s-]*)\) )? ) $";
            Regex::new(form).expect("the expression is valid")
        });
        let parts = FORM.captures(text)?;
        let either = |one, other| Some(parts.name(one).or(parts.name(other))?.as_str());
        let operator = match either("sign", "word") {
            Some("!=" | "notin") => Operator::NotIn,
            Some(_) => Operator::In,
            None if parts.name("absent").is_some() => Operator::DoesNotExist,
            None => Operator::Exists,
        };
        let values = either("value", "values").into_iter().flat_map(|values| values.split(','));
        let values = values.map(|value| value.trim().to_owned()).collect();
        Some(Self { key: either("key", "absent")?.to_owned(), operator, values })
    }

    fn holds(&self, labels: &StringMap) -> bool {
        let value = labels.get(&self.key);
        let is_listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator {
            Operator::In => is_listed,
            Operator::NotIn => !is_listed,
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
        }
    }
}
