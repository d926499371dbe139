//! Makes what a failed tool said fit for a condition: short, with the user's own paths, and with
//! no value that may belong in a Secret.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use bulkhead_confine::Finished;
use regex::Regex;
use serde_json::Value;

use super::{Action, MAX_PLANNED_FILE_BYTES};
use crate::limits::Deadline;

const MAX_LINES: usize = 12;
const MAX_LINE_CHARACTERS: usize = 700;
/// A value of this length is hidden even within a longer word.
const DISTINCT_BYTES: usize = 8;
/// How deep YAML is looked for in the strings of YAML.
const MAX_NESTING: usize = 3;
const MASK: &str = "***";
/// Warnings, and advice that only someone at a terminal can take.
const NOISE: [&str; 5] = ["# Warning", "WARNING", "Use --debug", "level=", "walk.go:"];

pub(super) fn useful_lines(finished: &Finished, action: &Action, root: &Path) -> String {
    if let Some(reason) = action.wording.silence {
        return format!("{} ({reason})", finished.status);
    }
    let Some(secrets) = Secrets::of(action) else { return finished.status.to_string() };
    let mut text = secrets.mask(&finished.errors.replace(&format!("{}/", root.display()), ""));
    text = text.replace(&*root.to_string_lossy(), ".");
    for program in action.commands.iter().map(|command| &command.program).chain(&action.grants.run)
    {
        let name = program.file_name().filter(|_| program.is_file());
        text = name.map_or(text.clone(), |name| {
            text.replace(&*program.to_string_lossy(), &name.to_string_lossy())
        });
    }
    for (path, name) in action.wording.names.iter().rev() {
        let start = Regex::new(&format!(r#"(^|[\s'"(\[]){}"#, regex::escape(path)));
        let Ok(start) = start else { continue };
        text = start.replace_all(&text, format!("${{1}}{}", name.replace('$', "$$"))).into_owned();
    }
    let is_useful = |line: &&str| !line.is_empty() && !NOISE.iter().any(|it| line.starts_with(it));
    let lines: Vec<_> = text.lines().map(str::trim).filter(is_useful).map(shorten).collect();
    // The cause comes last, unless the tool marks where it starts.
    let start = lines.iter().position(|line| line.starts_with("Error"));
    let start = start.unwrap_or(lines.len().saturating_sub(MAX_LINES));
    let lines = &lines[start..lines.len().min(start + MAX_LINES)];
    if lines.is_empty() { finished.status.to_string() } else { lines.join("\n") }
}

/// Leaves out objects that Go or JSON spell out, and values that YAML's errors quote in part.
fn without_dumps(line: &str) -> String {
    static START: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"map\[string\]interface \{\}\{|map\[[^\s\]]+:|\{\\*"|!!\w+ `[^`]*`"#;
        Regex::new(pattern).expect("a valid pattern")
    });
    let (mut kept, mut rest) = (String::new(), line);
    while let Some(start) = START.find(rest) {
        kept.extend([&rest[..start.start()], "..."]);
        let mut depth = usize::from(!start.as_str().starts_with('!'));
        rest = rest[start.end()..].trim_start_matches(|character| {
            let is_inside = depth > 0;
            match character {
                '{' | '[' if is_inside => depth += 1,
                '}' | ']' if is_inside => depth -= 1,
                _ => {}
            }
            is_inside
        });
    }
    kept + rest
}

/// Leaves out the middle of a long line.
fn shorten(line: &str) -> String {
    let characters: Vec<char> = without_dumps(line).chars().collect();
    if characters.len() <= MAX_LINE_CHARACTERS {
        return characters.into_iter().collect();
    }
    let end = &characters[characters.len() - MAX_LINE_CHARACTERS * 3 / 4..];
    characters[..MAX_LINE_CHARACTERS / 4].iter().chain(&[' ', '…', ' ']).chain(end).collect()
}

#[derive(Default)]
struct Secrets(BTreeSet<String>);

impl Secrets {
    /// `None` if the files cannot be searched in time.
    fn of(action: &Action) -> Option<Self> {
        let (mut secrets, deadline) = (Self::default(), Deadline::start());
        for value in &action.wording.secret_values {
            secrets.search(&value.as_str().into(), true, 0);
        }
        for (path, entry) in action.layout.entries() {
            deadline.check().ok()?;
            let Some(bytes) = entry.bytes(MAX_PLANNED_FILE_BYTES).ok()? else { continue };
            let text = encoding_rs::UTF_8.decode(&bytes).0;
            let is_secret = path.ends_with("/values.yaml")
                || action.wording.secret_files.iter().any(|file| file == path);
            if is_secret
                || ["Secret", "secret", "op:", "\"op\"", "valuesInline"]
                    .iter()
                    .any(|it| text.contains(it))
            {
                secrets.search_text(&text, is_secret, 0);
            }
        }
        Some(secrets)
    }

    fn search_text(&mut self, text: &str, is_secret: bool, nesting: usize) {
        let documents = bulkhead_yaml::documents(text).unwrap_or_default();
        let is_structured = |value: &Value| value.is_object() || value.is_array();
        if documents.iter().any(|document| is_structured(&document.value)) {
            documents.iter().for_each(|it| self.search(&it.value, is_secret, nesting));
            return;
        }
        // Code, a template or broken YAML: go by the look of each line.
        let mut is_data = false;
        for line in text.lines().filter(|line| !line.contains("{{")) {
            is_data |= text.contains("Secret")
                && (line.contains("data") && !line.contains("metadata")
                    || line.contains("stringData"));
            if is_secret || is_data {
                self.add(line.split_once([':', '=']).map_or(line, |(_, value)| value));
                line.split(['"', '\'']).skip(1).step_by(2).for_each(|quoted| self.add(quoted));
            }
            if is_secret {
                self.add(line);
            }
        }
    }

    fn search(&mut self, value: &Value, is_secret: bool, nesting: usize) {
        match value {
            Value::Object(fields) => {
                for (key, field) in fields {
                    let holds_secret = match &**key {
                        "data" | "stringData" => fields.get("kind").is_none_or(|it| it == "Secret"),
                        "value" => fields.contains_key("op"),
                        "literals" | "valuesInline" => true,
                        _ => false,
                    };
                    self.search(field, is_secret || holds_secret, nesting);
                }
            }
            Value::Array(items) => items.iter().for_each(|it| self.search(it, is_secret, nesting)),
            Value::String(text) if is_secret => {
                self.add(text);
                self.add(text.split_once('=').unwrap_or_default().1);
                // A file within a value, which a template may take apart.
                if nesting < MAX_NESTING && text.contains(['\n', '{']) {
                    self.search_text(text, true, nesting + 1);
                }
            }
            Value::String(text) if nesting < MAX_NESTING && text.contains(['\n', '{']) => {
                self.search_text(text, false, nesting + 1);
            }
            Value::Number(number) if is_secret => {
                self.add(&number.to_string());
                // Helm holds numbers as floats, and Go prints a long one with an exponent.
                let float = format!("{:e}", number.as_f64().unwrap_or_default());
                let (digits, exponent) = float.split_once('e').unwrap_or_default();
                self.add(&format!("{digits}e+{exponent:0>2}"));
            }
            _ => {}
        }
    }

    /// Adds each form in which a tool may print `value`.
    fn add(&mut self, value: &str) {
        let decoded =
            BASE64_STANDARD.decode(value.trim()).ok().and_then(|it| String::from_utf8(it).ok());
        let quoted = Value::from(value).to_string();
        let in_go_json =
            quoted.replace('&', "\\u0026").replace('<', "\\u003c").replace('>', "\\u003e");
        let in_query: String = url::form_urlencoded::byte_serialize(value.as_bytes()).collect();
        let forms = [
            value,
            &quoted,
            &in_go_json,
            &in_query,
            &value.replace('\'', "''"),
            &BASE64_STANDARD.encode(value),
            &decoded.unwrap_or_default(),
        ];
        let lines = forms.into_iter().flat_map(str::lines);
        let bare = lines.map(|line| line.trim().trim_matches(['"', '\'', ',']));
        self.0.extend(bare.filter(|it| it.len() > 3).map(str::to_owned));
    }

    fn mask(&self, text: &str) -> String {
        let is_word = |c: char| c.is_alphanumeric() || "/._-".contains(c);
        // Values such as `controller` recur in the names of templates and of other values.
        static NAME: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"[\w./-]+/templates/[\w./-]+|\.Values[\w.]+").expect("a valid pattern")
        });
        let mut is_name = vec![false; text.len()];
        NAME.find_iter(text).for_each(|name| is_name[name.range()].fill(true));
        let mut hidden = vec![false; text.len()];
        for secret in &self.0 {
            for (start, _) in text.match_indices(secret) {
                let (before, after) = (&text[..start], &text[start + secret.len()..]);
                let is_alone = !before.ends_with(is_word)
                    && !after.trim_start_matches('.').starts_with(is_word);
                let span = start..start + secret.len();
                if (is_alone || secret.len() >= DISTINCT_BYTES)
                    && is_name[span.clone()].contains(&false)
                {
                    hidden[span].fill(true);
                }
            }
        }
        let mut masked = String::new();
        for (index, character) in text.char_indices() {
            if !hidden[index] {
                masked.push(character);
            } else if index == 0 || !hidden[index - 1] {
                masked.push_str(MASK);
            }
        }
        masked
    }
}
