//! The compiled form of a pattern, in either dialect.

use std::ops::RangeInclusive;

/// One state of a pattern's automaton. A step that succeeds leads to the one after it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Char(char),
    Class(Box<Class>),
    /// Any one character but the separator.
    One(Option<char>),
    /// Any number of characters but the separator.
    Run(Option<char>),
    /// Goes on both at the next step and at the one given.
    Fork(usize),
    Jump(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Class {
    pub negated: bool,
    pub ranges: Vec<RangeInclusive<char>>,
}

impl Class {
    fn contains(&self, c: char) -> bool {
        self.ranges.iter().any(|range| range.contains(&c)) != self.negated
    }
}

/// Nearly every pattern in use is a literal or has one star; those match without allocating.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Matcher {
    Literal(Box<str>),
    Star { prefix: Box<str>, suffix: Box<str>, separator: Option<char> },
    Automaton(Box<[Step]>),
}

impl Matcher {
    pub fn new(mut steps: Vec<Step>) -> Self {
        if !steps.iter().any(|step| matches!(step, Step::Fork(_) | Step::Jump(_))) {
            steps.dedup_by(|next, step| matches!(step, Step::Run(_)) && next == step);
        }
        let simplest = match steps.iter().position(|step| !matches!(step, Step::Char(_))) {
            None => literal(&steps).map(Self::Literal),
            Some(at) => Self::star(&steps, at),
        };
        simplest.unwrap_or_else(|| Self::Automaton(steps.into()))
    }

    fn star(steps: &[Step], at: usize) -> Option<Self> {
        let Step::Run(separator) = steps[at] else { return None };
        let (prefix, suffix) = (literal(&steps[..at])?, literal(&steps[at + 1..])?);
        Some(Self::Star { prefix, suffix, separator })
    }

    pub fn as_literal(&self) -> Option<&str> {
        match self {
            Self::Literal(literal) => Some(literal),
            _ => None,
        }
    }

    pub fn matches(&self, text: &str) -> bool {
        match self {
            Self::Literal(literal) => **literal == *text,
            Self::Star { prefix, suffix, separator } => text
                .strip_prefix(&**prefix)
                .and_then(|rest| rest.strip_suffix(&**suffix))
                .is_some_and(|middle| separator.is_none_or(|c| !middle.contains(c))),
            Self::Automaton(steps) => run(steps, text),
        }
    }
}

fn literal(steps: &[Step]) -> Option<Box<str>> {
    steps.iter().map(|step| if let Step::Char(c) = step { Some(*c) } else { None }).collect()
}

/// Follows every possible step at once, so each character visits a step at most once.
fn run(steps: &[Step], text: &str) -> bool {
    let mut last_visit = vec![usize::MAX; steps.len() + 1];
    let (mut current, mut next) = (vec![0], Vec::new());
    for (position, c) in text.chars().map(Some).chain([None]).enumerate() {
        while let Some(at) = current.pop() {
            if std::mem::replace(&mut last_visit[at], position) == position {
                continue;
            }
            match (steps.get(at), c) {
                (None, None) => return true,
                (Some(Step::Fork(other)), _) => current.extend([at + 1, *other]),
                (Some(Step::Jump(target)), _) => current.push(*target),
                (Some(Step::Run(separator)), _) => {
                    current.push(at + 1);
                    next.extend((c != *separator).then_some(at));
                }
                (Some(Step::Char(wanted)), Some(c)) if *wanted == c => next.push(at + 1),
                (Some(Step::Class(class)), Some(c)) if class.contains(c) => next.push(at + 1),
                (Some(Step::One(separator)), Some(_)) if c != *separator => next.push(at + 1),
                _ => {}
            }
        }
        if next.is_empty() {
            break;
        }
        std::mem::swap(&mut current, &mut next);
    }
    false
}
