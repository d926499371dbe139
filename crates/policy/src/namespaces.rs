//! Lists of the namespaces that may hold Applications.

use bulkhead_glob::Glob;
use fancy_regex::{Regex, RegexBuilder};

use crate::fault::{Faults, split_denial};

/// How many steps a `/regex/` may take back on one name.
const BACKTRACK_LIMIT: usize = 100_000;

/// Globs and `/regex/` patterns, with `!` to take away.
#[derive(Debug, Default)]
pub(crate) struct NamespaceList {
    allow: Vec<Pattern>,
    deny: Vec<Pattern>,
}

impl NamespaceList {
    pub fn new(field: &str, entries: &[impl AsRef<str>], faults: &mut Faults) -> Self {
        let mut list = Self::default();
        for entry in entries.iter().map(AsRef::as_ref) {
            let (denies, text) = split_denial(entry);
            let pattern = faults.readable(field, entry, denies, Pattern::new(text));
            if denies { &mut list.deny } else { &mut list.allow }.extend(pattern);
        }
        list
    }

    pub fn contains(&self, namespace: &str) -> bool {
        self.allow.iter().any(|pattern| pattern.matches(namespace) == Some(true))
            && self.deny.iter().all(|pattern| pattern.matches(namespace) == Some(false))
    }
}

#[derive(Debug)]
enum Pattern {
    Glob(Glob),
    Regex(Box<Regex>),
}

impl Pattern {
    fn new(text: &str) -> Result<Self, String> {
        let Some(rest) = text.strip_prefix('/') else {
            return Glob::new(text).map(Self::Glob).map_err(|error| error.to_string());
        };
        let expression = rest.strip_suffix('/').ok_or("a regular expression must end in `/`")?;
        let regex = RegexBuilder::new(expression).backtrack_limit(BACKTRACK_LIMIT).build();
        regex.map(|regex| Self::Regex(Box::new(regex))).map_err(|error| error.to_string())
    }

    /// `None` if the answer takes too long to find.
    fn matches(&self, namespace: &str) -> Option<bool> {
        match self {
            Self::Glob(glob) => Some(glob.matches(namespace)),
            Self::Regex(regex) => regex.is_match(namespace).ok(),
        }
    }
}

/// Cuts a setting at its commas, but for those inside brackets, as in `{a,b}` or `/x{2,4}/`.
pub(crate) fn split_list(text: &str) -> Vec<&str> {
    // A bracket that is left open must not swallow the denials behind it.
    let is_balanced = text.matches(['{', '(']).count() == text.matches(['}', ')']).count();
    let mut depth = 0_usize;
    let is_separator = |c| {
        match c {
            '{' | '(' => depth += 1,
            '}' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == ',' && (depth == 0 || !is_balanced)
    };
    text.split(is_separator).map(str::trim).filter(|entry| !entry.is_empty()).collect()
}

/// Whether Kubernetes would take `name` for a namespace.
pub(crate) fn is_namespace_name(name: &str) -> bool {
    let is_allowed = |c: u8| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-';
    (1..=63).contains(&name.len())
        && name.bytes().all(is_allowed)
        && !name.starts_with('-')
        && !name.ends_with('-')
}
