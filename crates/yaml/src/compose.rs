//! Builds the value of one YAML document from the parser's events.

use std::borrow::Cow;
use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle, Span, StrInput, Tag};
use serde_json::{Map, Value};

use crate::aliases::{Budget, Share, Size, count_uses};
use crate::scalar::Scalar;
use crate::stream::Piece;
use crate::{Cause, Document, Error, MAX_DEPTH};

const STANDARD_TAGS: &str = "tag:yaml.org,2002:";

/// Reads the document in `piece`, if it has one.
pub(crate) fn document(piece: Piece, budget: &mut Budget) -> Result<Option<Document>, Error> {
    if let Some(offset) = piece.text.find(is_forbidden) {
        return Err(Cause::ControlCharacter.at(piece.line_at(offset)));
    }
    let mut composer = Composer {
        piece,
        parser: parser(piece.text),
        line: piece.line,
        uses: None,
        anchors: HashMap::new(),
        share: Share::default(),
        budget,
    };
    composer.document().map_err(|cause| cause.at(composer.line))
}

fn is_forbidden(c: char) -> bool {
    matches!(c, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\x7f'..='\u{84}')
        || matches!(c, '\u{86}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}')
}

fn parser(text: &str) -> Parser<'_, StrInput<'_>> {
    let options = granit_parser::options! {
        emit_comments: false,
        bom_inside_document_as_content: true,
        block_scalar_indent_at_least_one: true,
    };
    Parser::new_from_str_with_options(text, options)
}

/// A scalar keeps its type until it is known to be a key or a value.
#[derive(Clone)]
enum Node {
    Scalar(Scalar),
    Collection(Value),
}

impl Node {
    fn into_value(self) -> Result<Value, Cause> {
        match self {
            Self::Scalar(scalar) => scalar.into_value(),
            Self::Collection(value) => Ok(value),
        }
    }

    fn into_key(self) -> Result<String, Cause> {
        match self {
            Self::Scalar(scalar) => scalar.into_key(),
            Self::Collection(_) => Err(Cause::UnsupportedKey),
        }
    }
}

struct Composer<'a> {
    piece: Piece<'a>,
    parser: Parser<'a, StrInput<'a>>,
    /// The line of the latest event, which is the line of any error.
    line: usize,
    /// Counted at the first anchor, so that a document without one is parsed only once.
    uses: Option<HashMap<usize, usize>>,
    anchors: HashMap<usize, (Node, Size)>,
    share: Share,
    budget: &'a mut Budget,
}

impl<'a> Composer<'a> {
    fn document(&mut self) -> Result<Option<Document>, Cause> {
        let mut document = None;
        loop {
            match self.next()? {
                Event::StreamEnd { .. } => return Ok(document),
                event if !event.is_node() => {}
                _ if document.is_some() => return Err(Cause::TextAfterDocument),
                root => {
                    let line = self.line;
                    let value = self.node(root, 0)?.0.into_value()?;
                    document = Some(Document { value, line });
                }
            }
        }
    }

    fn next(&mut self) -> Result<Event<'a>, Cause> {
        let before = self.piece.line - 1;
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = before + span.start.line();
                if let Event::Scalar { style: ScalarStyle::DoubleQuoted { .. }, .. } = event {
                    self.check_escapes(span)?;
                }
                Ok(event)
            }
            Some(Err(error)) => {
                self.line = before + error.marker().line();
                Err(Cause::from(&error))
            }
            None => Err(Cause::Syntax("the document ends too early".into())),
        }
    }

    /// Refuses the escapes that only JSON and YAML 1.2 have: `\/` and surrogate pairs.
    fn check_escapes(&self, span: Span) -> Result<(), Cause> {
        let mut rest = span.slice(self.piece.text).unwrap_or_default();
        while let Some((_, escape)) = rest.split_once('\\') {
            if let [b'/', ..] | [b'u', b'd' | b'D', b'8'..=b'9' | b'A'.., ..] = escape.as_bytes() {
                return Err(Cause::UnknownEscape);
            }
            rest = escape.strip_prefix('\\').unwrap_or(escape);
        }
        Ok(())
    }

    /// Reads the node that starts with `event`, inside `depth` collections.
    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<(Node, Size), Cause> {
        self.share.written += 1;
        let anchor = event.anchor_id();
        let node = match event {
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, depth)?,
            Event::Scalar { value, style, tag, .. } => {
                let size = Size { nodes: 1, bytes: value.len(), height: 0 };
                (Node::Scalar(scalar(value, style, tag.as_deref())?), size)
            }
            _ if depth == MAX_DEPTH => return Err(Cause::TooDeep),
            Event::SequenceStart { .. } => self.sequence(depth + 1)?,
            _ => self.mapping(depth + 1)?,
        };
        if let Some(anchor) = anchor {
            self.remember(anchor, &node)?;
        }
        Ok(node)
    }

    fn child(&mut self, event: Event<'a>, depth: usize, parent: &mut Size) -> Result<Node, Cause> {
        let (node, size) = self.node(event, depth)?;
        parent.add_child(size);
        Ok(node)
    }

    fn sequence(&mut self, depth: usize) -> Result<(Node, Size), Cause> {
        let (mut items, mut size) = (Vec::new(), EMPTY_COLLECTION);
        loop {
            match self.next()? {
                Event::SequenceEnd { .. } => return Ok((Node::Collection(items.into()), size)),
                event => items.push(self.child(event, depth, &mut size)?.into_value()?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<(Node, Size), Cause> {
        let (mut fields, mut size) = (Map::new(), EMPTY_COLLECTION);
        loop {
            let event = self.next()?;
            if let Event::MappingEnd { .. } = event {
                return Ok((Node::Collection(fields.into()), size));
            }
            let is_merge = is_merge_key(&event);
            let key = self.child(event, depth, &mut size)?.into_key()?;
            let event = self.next()?;
            let is_alias = event.is_alias();
            match self.child(event, depth, &mut size)?.into_value()? {
                Value::Array(sources) if is_merge && !is_alias => {
                    sources.into_iter().rev().try_for_each(|source| merge(&mut fields, source))?;
                }
                source if is_merge => merge(&mut fields, source)?,
                value => drop(fields.insert(key, value)),
            }
        }
    }

    fn remember(&mut self, anchor: usize, node: &(Node, Size)) -> Result<(), Cause> {
        let events = || parser(self.piece.text).map_while(Result::ok).map(|(event, _)| event);
        if let Some(&copies) = self.uses.get_or_insert_with(|| count_uses(events())).get(&anchor) {
            self.budget.reserve(node.1, copies)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(())
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<(Node, Size), Cause> {
        let (node, size) = self.anchors.get(&anchor).ok_or(Cause::RecursiveAlias)?;
        if depth + size.height > MAX_DEPTH {
            return Err(Cause::TooDeep);
        }
        self.share.copy(*size)?;
        Ok((node.clone(), *size))
    }
}

const EMPTY_COLLECTION: Size = Size { nodes: 1, bytes: 0, height: 1 };

fn scalar(text: Cow<str>, style: ScalarStyle, tag: Option<&Tag>) -> Result<Scalar, Cause> {
    match tag.map(|tag| tag.suffix_in_namespace(STANDARD_TAGS)) {
        Some(Some(tag)) => Scalar::tagged(&tag, text),
        None if matches!(style, ScalarStyle::Plain { .. }) => Ok(Scalar::plain(text)),
        _ => Ok(Scalar::Text(text.into_owned())),
    }
}

fn is_merge_key(event: &Event) -> bool {
    let Some(("<<", style)) = event.scalar() else { return false };
    event.tag().map_or(matches!(style, ScalarStyle::Plain { .. }), |tag| {
        tag.suffix_in_namespace(STANDARD_TAGS).is_some_and(|name| name == "merge")
    })
}

/// Unlike the YAML specification, kubectl lets a merge overwrite the keys written before it.
fn merge(fields: &mut Map<String, Value>, source: Value) -> Result<(), Cause> {
    let Value::Object(source) = source else { return Err(Cause::BadMerge) };
    fields.extend(source);
    Ok(())
}
