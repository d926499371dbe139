//! Reads a Helm repository's `index.yaml` as it arrives, and keeps three fields of each version.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};

use granit_parser::{Event, Parser};

use crate::{FetchError, RepoProblem};

pub(super) const MAX_INDEX_BYTES: u64 = 256 << 20;
const MAX_KEPT_BYTES: usize = 48 << 20;
const MAX_DEPTH: usize = 64;
const MALFORMED: RepoProblem = RepoProblem::Malformed("`index.yaml`");

/// The versions of each chart, in the order of the file.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Charts {
    pub releases: HashMap<Box<str>, Vec<Release>>,
    pub weight: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Release {
    pub version: Box<str>,
    /// The first of its `urls`.
    pub url: Box<str>,
    pub digest: Box<str>,
}

/// A collection that has begun and not ended.
enum Open {
    List,
    /// With the key whose value comes next.
    Map(Option<String>),
}

impl Charts {
    pub fn read(
        reader: impl Read,
        check_time: impl Fn() -> Result<(), FetchError>,
    ) -> Result<Self, FetchError> {
        let (mut charts, mut release, mut has_entries) =
            (Self::default(), Release::default(), false);
        let mut path: Vec<Open> = Vec::new();
        let mut is_cut = false;
        let mut parser = Parser::new_from_iter(characters(reader, &mut is_cut));
        for (count, event) in parser.by_ref().enumerate() {
            if count % 4096 == 0 {
                check_time()?;
            }
            let text = match event.map_err(|_| MALFORMED)?.0 {
                Event::MappingStart { .. } | Event::SequenceStart { .. }
                    if path.len() == MAX_DEPTH =>
                {
                    return Err(MALFORMED.into());
                }
                Event::MappingStart { .. } => {
                    path.push(Open::Map(None));
                    continue;
                }
                Event::SequenceStart { .. } => {
                    path.push(Open::List);
                    continue;
                }
                Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                    path.pop();
                    if let Some((chart, [])) = within_chart(&path) {
                        charts.add(chart, std::mem::take(&mut release))?;
                    }
                    "".into()
                }
                Event::Scalar { value, .. } => value,
                Event::Alias { .. } => "".into(),
                _ => continue,
            };
            if let Some((_, rest)) = within_chart(&path) {
                release.note(rest, &text);
            }
            has_entries |= matches!(path[..], [Open::Map(None)]) && text == "entries";
            if let Some(Open::Map(key)) = path.last_mut() {
                *key = key.is_none().then(|| text.into_owned());
            }
        }
        drop(parser);
        if has_entries && !is_cut { Ok(charts) } else { Err(MALFORMED.into()) }
    }

    fn add(&mut self, chart: &str, release: Release) -> Result<(), RepoProblem> {
        if !release.version.is_empty() && !release.url.is_empty() {
            self.weight += chart.len() + release.version.len() + release.url.len() + 160;
            self.weight += release.digest.len();
            self.releases.entry(chart.into()).or_default().push(release);
        }
        if self.weight > MAX_KEPT_BYTES { Err(RepoProblem::IndexTooLarge) } else { Ok(()) }
    }
}

impl Release {
    fn note(&mut self, path: &[Open], text: &str) {
        let field = match path {
            [Open::Map(Some(key))] if key == "version" => &mut self.version,
            [Open::Map(Some(key))] if key == "digest" => &mut self.digest,
            [Open::Map(Some(key)), Open::List] if key == "urls" => &mut self.url,
            _ => return,
        };
        if field.is_empty() && !matches!(text, "null" | "~") {
            *field = text.into();
        }
    }
}

/// The chart whose list of versions `path` leads into, and the rest of it.
fn within_chart(path: &[Open]) -> Option<(&str, &[Open])> {
    match path {
        [Open::Map(Some(top)), Open::Map(Some(chart)), Open::List, rest @ ..]
            if top == "entries" =>
        {
            Some((chart, rest))
        }
        _ => None,
    }
}

/// Decodes the input piece by piece. `is_cut` is set if it could not be read to its end.
fn characters(reader: impl Read, is_cut: &mut bool) -> impl Iterator<Item = char> {
    let mut reader = BufReader::new(reader.take(MAX_INDEX_BYTES));
    let mut decoder = encoding_rs::UTF_8.new_decoder();
    let pieces = std::iter::from_fn(move || {
        let bytes = reader.fill_buf().inspect_err(|_| *is_cut = true).ok()?;
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len())?);
        let (_, count, _) = decoder.decode_to_string(bytes, &mut text, false);
        reader.consume(count);
        *is_cut |= reader.get_ref().limit() == 0;
        (count > 0).then(|| text.chars().collect::<Vec<_>>())
    });
    pieces.flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    const INDEX: &str = "\
apiVersion: v1
entries:
  shop:
  - dependencies:
    - {name: cache, version: 9.9.9}
    annotations: {version: none, urls: [none]}
    digest: abc
    urls: [shop-1.10.tgz, mirror.tgz]
    version: 1.10
  - version: 0.1.0
  empty: []
";

    fn read(bytes: &[u8]) -> Result<Charts, FetchError> {
        Charts::read(bytes, || Ok(()))
    }

    #[test]
    fn only_the_fields_of_a_version_itself_count() {
        let release =
            Release { version: "1.10".into(), url: "shop-1.10.tgz".into(), digest: "abc".into() };
        assert_eq!(
            read(INDEX.as_bytes()).unwrap().releases,
            [("shop".into(), vec![release])].into()
        );
    }

    #[test]
    fn other_ways_to_save_an_index_mean_the_same() {
        let windows = format!("\u{feff}{}", INDEX.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let json =
            r#"{"entries":{"shop":[{"version":"1.10","urls":["shop-1.10.tgz"],"digest":"abc"}]}}"#;
        for bytes in [windows.as_bytes(), &utf16, json.as_bytes()] {
            assert_eq!(read(bytes), read(INDEX.as_bytes()));
        }
    }

    #[test]
    fn what_is_no_index_is_an_error_and_not_an_empty_one() {
        for text in ["", "<html></html>", "entries: [", &"[".repeat(1000)] {
            assert_eq!(read(text.as_bytes()), Err(MALFORMED.into()), "{text}");
        }
    }
}
