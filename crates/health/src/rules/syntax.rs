//! Reads a file of rules.

use bulkhead_api::HealthState;

use crate::object::state_named;

type Text = &'static str;

/// A line that is not in the rule language.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {number} of a health rule cannot be read: {text}")]
pub(super) struct SyntaxError {
    number: usize,
    text: Text,
}

/// How to judge some kinds. The first line whose tests all hold decides.
#[derive(Debug)]
pub(super) struct Rule {
    pub kinds: Vec<Text>,
    pub lines: Vec<Line>,
}

#[derive(Debug)]
pub(super) struct Line {
    pub state: HealthState,
    pub tests: Vec<Test>,
    pub message: Option<Message>,
}

#[derive(Debug)]
pub(super) enum Message {
    Fixed(Text),
    At(Path),
}

#[derive(Debug)]
pub(super) enum Test {
    Stale,
    Not(Box<Test>),
    Set(Path),
    OneOf(Path, Vec<Text>),
    Less(Path, Path),
}

pub(super) type Path = Vec<Step>;

#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    Field(Text),
    EachItem,
    /// The entries of `conditions` of one type. With `ever`, outdated ones too.
    Condition {
        name: Text,
        ever: bool,
    },
}

impl Rule {
    pub fn is_for(&self, kind: &str) -> bool {
        self.kinds.iter().any(|&own| own == kind || own == "*")
    }
}

pub(super) fn parse(file: Text) -> Result<Vec<Rule>, SyntaxError> {
    let mut rules = Vec::new();
    for (number, text) in (1..).zip(file.lines()) {
        if let Some(kinds) = text.strip_prefix("kinds ") {
            rules.push(Rule { kinds: kinds.split_whitespace().collect(), lines: Vec::new() });
        } else if !(text.is_empty() || text.starts_with('#') || text.starts_with("docs ")) {
            let (rule, line) =
                rules.last_mut().zip(line(text)).ok_or(SyntaxError { number, text })?;
            rule.lines.push(line);
        }
    }
    Ok(rules)
}

fn line(text: Text) -> Option<Line> {
    let (text, message) = match text.split_once(": ") {
        Some((text, at)) if at.starts_with('.') => (text, Some(Message::At(path(at)?))),
        Some((text, fixed)) => (text, Some(Message::Fixed(fixed))),
        None => (text, None),
    };
    let (state, tests) = match text.split_once(" if ") {
        Some((state, tests)) => (state, tests.split(" and ").map(test).collect::<Option<_>>()?),
        None => (text, Vec::new()),
    };
    Some(Line { state: state_named(state.trim())?, tests, message })
}

fn test(text: Text) -> Option<Test> {
    let one_of = |at, choices: Text| Some(Test::OneOf(path(at)?, choices.split('|').collect()));
    Some(if text == "stale" {
        Test::Stale
    } else if let Some(rest) = text.strip_prefix("not ") {
        Test::Not(Box::new(test(rest)?))
    } else if let Some((at, choices)) = text.split_once(" != ") {
        Test::Not(Box::new(one_of(at, choices)?))
    } else if let Some((at, choices)) = text.split_once(" = ") {
        one_of(at, choices)?
    } else if let Some((left, right)) = text.split_once(" < ") {
        Test::Less(path(left)?, path(right)?)
    } else {
        Test::Set(path(text)?)
    })
}

fn path(text: Text) -> Option<Path> {
    if let Some(key) = text.strip_prefix('@') {
        return Some(["metadata", "annotations", key].map(Step::Field).into());
    }
    let (ever, text) = text.strip_prefix("ever ").map_or((false, text), |rest| (true, rest));
    let is_condition = |name: &str| name.starts_with(char::is_uppercase);
    let (mut steps, text) = match text.strip_prefix('.') {
        Some(rest) => (Vec::new(), rest),
        None if is_condition(text) => (vec![Step::Field("status")], text),
        None => return None,
    };
    for segment in text.split('.') {
        let name = segment.trim_end_matches("[]");
        if name.is_empty() || !name.chars().all(char::is_alphanumeric) {
            return None;
        }
        steps.push(if is_condition(name) {
            Step::Condition { name, ever }
        } else {
            Step::Field(name)
        });
        steps.extend((name != segment).then_some(Step::EachItem));
    }
    // A condition by itself stands for its status.
    if let Some(Step::Condition { .. }) = steps.last() {
        steps.push(Step::Field("status"));
    }
    Some(steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_line_is_refused() {
        for file in [
            "# No kinds\nHealthy",
            "kinds A\nHealty",
            "kinds A\nHealthy if status.phase = Up",
            "kinds A\nHealthy if .status.phase == Up",
            "kinds A\nHealthy if Ready=True",
            "kinds A\nHealthy if .a < 3",
            "kinds A\nHealthy: .status..message",
        ] {
            let text = file.lines().nth(1).unwrap();
            assert_eq!(parse(file).unwrap_err(), SyntaxError { number: 2, text });
        }
    }
}
