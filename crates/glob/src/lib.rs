//! Glob patterns as Argo CD's users write them.
//!
//! There are two dialects, [`Glob`] and [`PathPattern`]. Both compile to the same small matcher,
//! which never backtracks.

mod glob;
mod matcher;
mod path;

pub use glob::Glob;
pub use path::PathPattern;

/// The longest pattern, in bytes. It bounds the work for each character of a matched text.
pub const MAX_PATTERN_BYTES: usize = 8192;

/// Why a pattern cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GlobError {
    /// The pattern is longer than [`MAX_PATTERN_BYTES`].
    #[error("the pattern is longer than {MAX_PATTERN_BYTES} bytes")]
    TooLong,
    /// A `[` has no `]`.
    #[error("a `[` is not closed; write `\\[` to match the character itself")]
    UnclosedClass,
    /// `[]`.
    #[error("`[]` lists no characters")]
    EmptyClass,
    /// A [`Glob`] has more than a range between its brackets.
    #[error("a range must be alone in its brackets; write `{{[a-c],[0-9]}}` for several")]
    CrowdedRange,
    /// A [`Glob`] has a range such as `[z-a]`.
    #[error("the range `{0}-{1}` runs backwards")]
    BackwardRange(char, char),
    /// A [`PathPattern`] has a bare `-` or `]` where a character of a class belongs.
    #[error("write `\\{0}` to match `{0}` between brackets")]
    UnescapedInClass(char),
    /// A [`PathPattern`] ends in a backslash.
    #[error("the pattern ends in a `\\` that escapes nothing")]
    DanglingEscape,
}

fn check_length(pattern: &str) -> Result<(), GlobError> {
    if pattern.len() > MAX_PATTERN_BYTES { Err(GlobError::TooLong) } else { Ok(()) }
}

/// Moves past `wanted` if it comes next.
fn skip(chars: &mut std::str::Chars, wanted: char) -> bool {
    chars.as_str().strip_prefix(wanted).map(|rest| *chars = rest.chars()).is_some()
}
