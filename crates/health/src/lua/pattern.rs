//! Lua's string patterns on a regex engine. Lua's own matcher backtracks, cannot be interrupted,
//! and would run on text that tenants write.

use std::cell::RefCell;
use std::collections::HashMap;
use std::iter::Peekable;

use mlua::{IntoLua, Lua, LuaString, MultiValue, Value};
use regex::bytes::{Regex, RegexBuilder};

const MAX_PATTERN_BYTES: usize = 1024;
/// The length of a text times that of a pattern, which bounds the work of one search.
const MAX_SEARCH_WORK: usize = 1 << 27;
const MAX_CACHED: usize = 64;

/// Why a pattern cannot be used.
#[derive(Debug, PartialEq, thiserror::Error)]
enum PatternError {
    #[error("malformed pattern")]
    Malformed,
    #[error("%{0} is not available in patterns")]
    Unsupported(char),
    #[error("the pattern, or the text that it searches, is too long")]
    TooLong,
}

/// The patterns that one run of a script has used.
#[derive(Default)]
pub(super) struct Patterns(RefCell<HashMap<(Vec<u8>, bool), Pattern>>);

struct Pattern {
    regex: Regex,
    /// For each capture, whether it is `()`, which gives a position.
    is_position: Vec<bool>,
}

impl Patterns {
    /// Does what `string.find` does.
    pub fn find(
        &self,
        lua: &Lua,
        (text, pattern, start, plain): (LuaString, LuaString, i64, bool),
    ) -> mlua::Result<MultiValue> {
        let (text, key) = (text.as_bytes(), (pattern.as_bytes().to_vec(), plain));
        let distance = usize::try_from(start.unsigned_abs()).unwrap_or(usize::MAX);
        let skipped = if start < 0 {
            text.len().saturating_sub(distance)
        } else {
            distance.saturating_sub(1)
        };
        if key.0.len() > MAX_PATTERN_BYTES || key.0.len() * text.len() > MAX_SEARCH_WORK {
            return Err(mlua::Error::runtime(PatternError::TooLong));
        }
        let mut cache = self.0.borrow_mut();
        if !cache.contains_key(&key) {
            if cache.len() == MAX_CACHED {
                cache.clear();
            }
            cache.insert(key.clone(), Pattern::new(&key.0, plain).map_err(mlua::Error::runtime)?);
        }
        let pattern = &cache[&key];
        let Some(found) = text.get(skipped..).and_then(|rest| pattern.regex.captures(rest)) else {
            return Ok(MultiValue::from_iter([Value::Nil]));
        };
        let whole = found.get_match();
        let ends = [whole.start() + 1, whole.end()].map(|end| (skipped + end).into_lua(lua));
        let captures = found.iter().skip(1).flatten().zip(&pattern.is_position);
        let captures = captures.map(|(capture, &is_position)| match is_position {
            true => (skipped + capture.start() + 1).into_lua(lua),
            false => lua.create_string(capture.as_bytes()).map(Value::String),
        });
        ends.into_iter().chain(captures).collect()
    }
}

type Bytes<'a> = Peekable<std::iter::Copied<std::slice::Iter<'a, u8>>>;

impl Pattern {
    fn new(pattern: &[u8], plain: bool) -> Result<Self, PatternError> {
        let mut is_position = Vec::new();
        let source = match plain || !pattern.iter().any(|byte| b"^$*+?.([%-".contains(byte)) {
            true => pattern.iter().copied().map(literal).collect(),
            false => translate(pattern.iter().copied().peekable(), &mut is_position)?,
        };
        let mut builder = RegexBuilder::new(&source);
        builder.unicode(false).dot_matches_new_line(true).dfa_size_limit(64 << 10);
        Ok(Self { regex: builder.build().map_err(|_| PatternError::Malformed)?, is_position })
    }
}

fn translate(mut bytes: Bytes, is_position: &mut Vec<bool>) -> Result<String, PatternError> {
    let mut regex = bytes.next_if_eq(&b'^').map_or("", |_| "^").to_owned();
    while let Some(byte) = bytes.next() {
        let single = match byte {
            b'(' | b')' => {
                is_position.extend((byte == b'(').then(|| bytes.peek() == Some(&b')')));
                regex.push(byte.into());
                continue;
            }
            b'$' if bytes.peek().is_none() => "$".to_owned(),
            b'.' => ".".to_owned(),
            b'[' => set(&mut bytes)?,
            b'%' => match bytes.next().ok_or(PatternError::Malformed)? {
                letter @ (b'b' | b'f' | b'0'..=b'9') => {
                    return Err(PatternError::Unsupported(letter.into()));
                }
                letter => class(letter),
            },
            _ => literal(byte),
        };
        regex += &single;
        match bytes.next_if(|byte| b"*+?-".contains(byte)) {
            Some(b'-') => regex += "*?",
            repetition => regex.extend(repetition.map(char::from)),
        }
    }
    Ok(regex)
}

/// Reads what follows a `[`.
fn set(bytes: &mut Bytes) -> Result<String, PatternError> {
    let negation = bytes.next_if_eq(&b'^').map_or("", |_| "^");
    let mut members = String::new();
    loop {
        let byte = bytes.next().ok_or(PatternError::Malformed)?;
        let mut ahead = bytes.clone();
        members += &match (byte, ahead.next(), ahead.next()) {
            (b']', ..) if !members.is_empty() => return Ok(format!("[{negation}{members}]")),
            (b'%', ..) => class(bytes.next().ok_or(PatternError::Malformed)?),
            (_, Some(b'-'), Some(last)) if last != b']' => {
                *bytes = ahead;
                // A range that runs backwards is empty.
                if byte <= last {
                    format!("{}-{}", literal(byte), literal(last))
                } else {
                    r"[^\x00-\xff]".into()
                }
            }
            _ => literal(byte),
        };
    }
}

/// What `%` and `letter` stand for.
fn class(letter: u8) -> String {
    let members = match letter.to_ascii_lowercase() {
        b'a' => "[:alpha:]",
        b'c' => "[:cntrl:]",
        b'd' => "[:digit:]",
        b'g' => "[:graph:]",
        b'l' => "[:lower:]",
        b'p' => "[:punct:]",
        b's' => "[:space:]",
        b'u' => "[:upper:]",
        b'w' => "[:alnum:]",
        b'x' => "[:xdigit:]",
        b'z' => r"\x00",
        _ => return literal(letter),
    };
    format!("[{}{members}]", if letter.is_ascii_uppercase() { "^" } else { "" })
}

fn literal(byte: u8) -> String {
    format!(r"\x{byte:02x}")
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use mlua::Lua;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    const USES: &str = r#"
        local text, pattern, start = ...
        local function show(...)
          local all = table.pack(...)
          for i = 1, all.n do all[i] = type(all[i]) .. tostring(all[i]) end
          return table.concat(all, ",") .. ";"
        end
        local shown = show(text:find(pattern, start)) .. show(text:find(pattern, start, true))
          .. show(text:match(pattern, start)) .. show(text:gsub(pattern, "<%0%%%1>"))
          .. show(text:gsub(pattern, show, 2)) .. show(text:gsub(pattern, { a = "A", b = false }))
        for a, b in text:gmatch("()" .. pattern:gsub("^^", "")) do shown = shown .. show(a, b) end
        return shown"#;

    fn pattern() -> impl Strategy<Value = String> {
        let singles =
            ["a", "b", ".", "%d", "%A", "%s", "%.", "%-", "[a-c]", "[^%d ]", "[]a-]", "[c-a]", "é"];
        let item = (select(singles.to_vec()), select(vec!["", "", "*", "+", "-", "?"]))
            .prop_map(|(single, repetition)| format!("{single}{repetition}"));
        let run = prop::collection::vec(item, 0..3).prop_map(|items| items.concat());
        let part = prop_oneof![run.clone(), run.prop_map(|run| format!("({run})"))];
        (select(vec!["", "^"]), prop::collection::vec(part, 0..3), select(vec!["", "$"]))
            .prop_map(|(start, parts, end)| format!("{start}{}{end}", parts.concat()))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn patterns_match_as_in_lua(text in "[ab1 .\\]\né-]{0,8}", pattern in pattern(), start in -3..5) {
            let confined = Lua::new();
            crate::lua::confine(&confined, Instant::now() + Duration::from_secs(3600)).unwrap();
            let [ours, theirs] = [confined, Lua::new()].map(|lua| {
                let shown: mlua::LuaString = lua.load(USES).call((&*text, &*pattern, start)).unwrap();
                shown.as_bytes().escape_ascii().to_string()
            });
            prop_assert_eq!(ours, theirs);
        }
    }
}
