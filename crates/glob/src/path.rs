//! The dialect of Go's `filepath.Match`, in which Argo CD reads a project's resource lists.

use std::str::Chars;

use crate::matcher::{Class, Matcher, Step};
use crate::{GlobError, check_length, skip};

/// A pattern of `*`, `?`, `[a-cx]`, `[^a-cx]` and `\` escapes. `*` and `?` stop at `/`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathPattern {
    pattern: Box<str>,
    matcher: Matcher,
}

impl PathPattern {
    /// Reads a pattern. Go finds a fault only when a match reaches it; this finds it at once.
    pub fn new(pattern: &str) -> Result<Self, GlobError> {
        check_length(pattern)?;
        let mut chars = pattern.chars();
        let mut steps = Vec::with_capacity(pattern.len());
        while let Some(c) = chars.next() {
            steps.push(match c {
                '*' => Step::Run(Some('/')),
                '?' => Step::One(Some('/')),
                '[' => Step::Class(Box::new(class(&mut chars)?)),
                '\\' => Step::Char(chars.next().ok_or(GlobError::DanglingEscape)?),
                _ => Step::Char(c),
            });
        }
        Ok(Self { pattern: pattern.into(), matcher: Matcher::new(steps) })
    }

    /// Whether the whole of `text` matches.
    pub fn matches(&self, text: &str) -> bool {
        self.matcher.matches(text)
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.pattern
    }

    /// The one text that matches, without its escapes, if the pattern has no wildcard.
    pub fn as_literal(&self) -> Option<&str> {
        self.matcher.as_literal()
    }
}

fn class(chars: &mut Chars) -> Result<Class, GlobError> {
    let negated = skip(chars, '^');
    let mut ranges = Vec::new();
    while !skip(chars, ']') {
        let low = class_member(chars)?;
        let high = if skip(chars, '-') { class_member(chars)? } else { low };
        ranges.push(low..=high);
    }
    if ranges.is_empty() { Err(GlobError::EmptyClass) } else { Ok(Class { negated, ranges }) }
}

fn class_member(chars: &mut Chars) -> Result<char, GlobError> {
    match chars.next() {
        Some(c @ ('-' | ']')) => Err(GlobError::UnescapedInClass(c)),
        Some('\\') => chars.next().ok_or(GlobError::DanglingEscape),
        c => c.ok_or(GlobError::UnclosedClass),
    }
}
