//! The dialect of gobwas/glob, in which Argo CD reads most patterns.

use std::str::Chars;

use crate::matcher::{Class, Matcher, Step};
use crate::{GlobError, check_length, skip};

/// A pattern of `*`, `**`, `?`, `[abc]`, `[a-c]`, `[!abc]`, `{one,other}` and `\` escapes.
///
/// As in Argo CD, the text before and after a pattern's only star may overlap when that star
/// crosses separators: `a/**/b` matches `a/b`, and `team-*-prod` matches `team-prod`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob {
    pattern: Box<str>,
    matcher: Matcher,
}

impl Glob {
    /// Reads a pattern in which `*` and `?` match any character.
    pub fn new(pattern: &str) -> Result<Self, GlobError> {
        Self::compile(pattern, None)
    }

    /// Reads a pattern in which `*` and `?` stop at `separator`, and only `**` crosses it.
    pub fn with_separator(pattern: &str, separator: char) -> Result<Self, GlobError> {
        Self::compile(pattern, Some(separator))
    }

    fn compile(pattern: &str, separator: Option<char>) -> Result<Self, GlobError> {
        check_length(pattern)?;
        Ok(Self { pattern: pattern.into(), matcher: Matcher::new(parse(pattern, separator)?) })
    }

    /// Whether the whole of `text` matches.
    pub fn matches(&self, text: &str) -> bool {
        match &self.matcher {
            Matcher::Star { prefix, suffix, separator: None } => {
                text.starts_with(&**prefix) && text.ends_with(&**suffix)
            }
            matcher => matcher.matches(text),
        }
    }

    /// The one text that matches, without its escapes, if the pattern has no wildcard.
    pub fn as_literal(&self) -> Option<&str> {
        self.matcher.as_literal()
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.pattern
    }
}

fn parse(pattern: &str, separator: Option<char>) -> Result<Vec<Step>, GlobError> {
    let mut chars = pattern.chars();
    let mut steps = Vec::with_capacity(pattern.len());
    let mut open: Vec<Alternatives> = Vec::new();
    while let Some(c) = chars.next() {
        match (c, open.last_mut()) {
            ('*', _) if skip(&mut chars, '*') => steps.push(Step::Run(None)),
            ('*', _) => steps.push(Step::Run(separator)),
            ('?', _) => steps.push(Step::One(separator)),
            ('[', _) => steps.push(Step::Class(Box::new(class(&mut chars)?))),
            ('\\', _) => steps.extend(chars.next().map(Step::Char)),
            ('{', _) => open.push(Alternatives::open(&mut steps)),
            (',', Some(braces)) => braces.start_next(&mut steps),
            ('}', Some(braces)) => {
                braces.close(&mut steps);
                open.pop();
            }
            _ => steps.push(Step::Char(c)),
        }
    }
    // The end of the pattern closes any braces that are still open.
    open.iter().for_each(|braces| braces.close(&mut steps));
    Ok(steps)
}

/// An open `{`: the steps whose targets are known only once more has been read.
struct Alternatives {
    latest_start: usize,
    exits: Vec<usize>,
}

impl Alternatives {
    fn open(steps: &mut Vec<Step>) -> Self {
        Self { latest_start: placeholder(steps), exits: Vec::new() }
    }

    fn start_next(&mut self, steps: &mut Vec<Step>) {
        self.exits.push(placeholder(steps));
        steps[self.latest_start] = Step::Fork(steps.len());
        self.latest_start = placeholder(steps);
    }

    fn close(&self, steps: &mut [Step]) {
        for &exit in &self.exits {
            steps[exit] = Step::Jump(steps.len());
        }
    }
}

/// Adds a step that does nothing and returns its position.
fn placeholder(steps: &mut Vec<Step>) -> usize {
    steps.push(Step::Jump(steps.len() + 1));
    steps.len() - 1
}

/// Reads what follows a `[`: either one range, which knows no escapes, or a list of characters.
fn class(chars: &mut Chars) -> Result<Class, GlobError> {
    let negated = skip(chars, '!');
    let is_range = chars.clone().nth(1) == Some('-');
    let mut next = || chars.next().ok_or(GlobError::UnclosedClass);
    if is_range {
        let (low, _, high, end) = (next()?, next()?, next()?, next()?);
        return match end {
            ']' if low <= high => Ok(Class { negated, ranges: vec![low..=high] }),
            ']' => Err(GlobError::BackwardRange(low, high)),
            _ => Err(GlobError::CrowdedRange),
        };
    }
    let mut ranges = Vec::new();
    loop {
        let c = match next()? {
            ']' if ranges.is_empty() => return Err(GlobError::EmptyClass),
            ']' => return Ok(Class { negated, ranges }),
            '\\' => next()?,
            c => c,
        };
        ranges.push(c..=c);
    }
}
