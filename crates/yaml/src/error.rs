//! What can be wrong with a text. Nothing here quotes a value, since it may be a Secret's.

use granit_parser::{ErrorKind, ScanError};

use crate::{MAX_ALIAS_BYTES, MAX_ALIAS_NODES, MAX_DEPTH};

/// A text that cannot be read: where, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Error {
    /// The line in the whole text, counted from 1.
    pub line: usize,
    /// What is wrong there.
    pub cause: Cause,
}

/// Why a text cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    /// The text is not YAML or JSON.
    #[error("{0}")]
    Syntax(String),
    /// A line starts with `---` and goes on.
    #[error("only a comment may follow `---`; move the rest to the next line")]
    TextAfterSeparator,
    /// A document follows another with no `---` between them. kubectl would drop it in silence.
    #[error("text follows the end of the document; check its indentation, or put `---` before it")]
    TextAfterDocument,
    /// A character that YAML does not allow.
    #[error("control characters are not allowed; use an escape between double quotes")]
    ControlCharacter,
    /// An escape that kubectl does not know.
    #[error("unknown escape between double quotes; write the character itself, or `\\\\` for `\\`")]
    UnknownEscape,
    /// `.inf` or `.nan`.
    #[error("JSON has no infinity or NaN; put the value in quotes")]
    NotFinite,
    /// A key that JSON cannot hold.
    #[error("a key must be a string, a number or a boolean; put it in quotes")]
    UnsupportedKey,
    /// A value such as `!!int many`.
    #[error("the value is not of the type that its `!!` tag names")]
    TagMismatch,
    /// `<<` with something other than mappings.
    #[error("`<<` takes a mapping or a list of mappings")]
    BadMerge,
    /// An alias inside the node that it names.
    #[error("an alias refers to a node that contains it")]
    RecursiveAlias,
    /// Nesting beyond [`MAX_DEPTH`].
    #[error("nested more than {MAX_DEPTH} levels deep")]
    TooDeep,
    /// Aliases beyond [`MAX_ALIAS_NODES`], [`MAX_ALIAS_BYTES`] or kubectl's own ratio.
    #[error(
        "aliases expand to more than {MAX_ALIAS_NODES} nodes, {MAX_ALIAS_BYTES} bytes \
         or 99% of a document"
    )]
    TooManyAliases,
    /// A setting holds more than one document.
    #[error("expected one document, but another starts here")]
    SeveralDocuments,
    /// A well-formed document does not have the fields or types that were asked for.
    #[error("at `{path}`: {problem}")]
    Shape {
        /// The keys and indexes that lead to the field.
        path: String,
        /// What was expected there.
        problem: String,
    },
}

impl Cause {
    pub(crate) fn at(self, line: usize) -> Error {
        Error { line, cause: self }
    }
}

impl From<&ScanError> for Cause {
    fn from(error: &ScanError) -> Self {
        match error.kind() {
            ErrorKind::RecursionLimitExceeded => Self::TooDeep,
            ErrorKind::UnknownQuotedScalarEscape => Self::UnknownEscape,
            ErrorKind::UnexpectedCharacter { .. } => {
                Self::Syntax("a value starts with a reserved character; put it in quotes".into())
            }
            _ => Self::Syntax(error.info()),
        }
    }
}

impl From<serde_path_to_error::Error<serde_json::Error>> for Cause {
    /// serde's messages quote what they found, so only what they expected is kept.
    fn from(error: serde_path_to_error::Error<serde_json::Error>) -> Self {
        let message = error.inner().to_string();
        let is_serdes = message.starts_with("invalid ") || message.starts_with("unknown ");
        let problem = match message.rsplit_once(", expected ") {
            Some((_, expected)) if is_serdes => format!("expected {expected}"),
            _ if message.starts_with("missing field ") => message,
            _ => "the value is not valid".to_owned(),
        };
        Self::Shape { path: error.path().to_string(), problem }
    }
}
