//! Cuts a stream into documents by its lines, before any YAML is parsed, as kubectl does.

use std::borrow::Cow;

use crate::{Cause, Error};

pub(crate) const BOM: char = '\u{feff}';

/// A part of the text, and the line on which it starts.
#[derive(Clone, Copy)]
pub(crate) struct Piece<'a> {
    pub text: &'a str,
    pub line: usize,
}

impl Piece<'_> {
    /// The line of the byte at `offset`.
    pub fn line_at(self, offset: usize) -> usize {
        self.line + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }

    /// What is left from `offset` on.
    pub fn skip(self, offset: usize) -> Self {
        Self { text: &self.text[offset..], line: self.line_at(offset) }
    }
}

/// To YAML a carriage return alone ends a line. kubectl does not cut there, and so drops all but
/// the first document.
pub(crate) fn without_bare_returns(text: &str) -> Cow<'_, str> {
    if text.match_indices('\r').all(|(at, _)| text[at..].starts_with("\r\n")) {
        return text.into();
    }
    text.replace("\r\n", "\n").replace('\r', "\n").into()
}

/// The pieces between the lines that start with `---`.
pub(crate) fn split(stream: Piece) -> Result<Vec<Piece>, Error> {
    let mut pieces = Vec::new();
    let (mut start, mut start_line, mut offset) = (0, stream.line, 0);
    for (text, line) in stream.text.split_inclusive('\n').zip(stream.line..) {
        if let Some(rest) = text.strip_prefix("---").map(str::trim) {
            if !rest.is_empty() && !rest.starts_with('#') {
                return Err(Cause::TextAfterSeparator.at(line));
            }
            pieces.push(Piece { text: &stream.text[start..offset], line: start_line });
            (start, start_line) = (offset + text.len(), line + 1);
        }
        offset += text.len();
    }
    pieces.push(Piece { text: &stream.text[start..], line: start_line });
    pieces.retain(|piece| !piece.text.is_empty());
    Ok(pieces)
}
