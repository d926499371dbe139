//! Versions and ranges of them, as Helm and Argo CD read them.

use std::cmp::Ordering;

const MAX_RANGE_BYTES: usize = 512;

/// A semantic version. A leading `v`, missing numbers and leading zeros are allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Version {
    numbers: [u64; 3],
    pre_release: Vec<Identifier>,
}

/// Numbers come before words.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Identifier {
    Number(u64),
    Word(String),
}

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let (version, _, has_wildcard) = Self::parse_partial(text)?;
        (!has_wildcard).then_some(version)
    }

    /// Also tells how many numbers are given, and whether a wildcard follows them.
    fn parse_partial(text: &str) -> Option<(Self, usize, bool)> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let (text, _build) = split_suffix(text, '+')?;
        let (text, pre_release) = split_suffix(text, '-')?;
        let (mut numbers, mut given, mut has_wildcard) = ([0; 3], 0, false);
        for (index, part) in text.split('.').enumerate() {
            let slot = numbers.get_mut(index)?;
            if matches!(part, "x" | "X" | "*") {
                has_wildcard = true;
            } else if let (number, false) = (part.parse().ok()?, has_wildcard) {
                (*slot, given) = (number, index + 1);
            }
        }
        let identifier =
            |it: &str| it.parse().map_or_else(|_| Identifier::Word(it.into()), Identifier::Number);
        let pre_release = pre_release.into_iter().map(identifier).collect();
        Some((Self { numbers, pre_release }, given, has_wildcard))
    }
}

/// What stands before `mark`, and the dotted words after it.
fn split_suffix(text: &str, mark: char) -> Option<(&str, Vec<&str>)> {
    let Some((start, suffix)) = text.split_once(mark) else { return Some((text, vec![])) };
    let words: Vec<_> = suffix.split('.').collect();
    let is_word =
        |it: &&str| !it.is_empty() && it.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-');
    words.iter().all(is_word).then_some((start, words))
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        let rank = |it: &Self| (it.numbers, it.pre_release.is_empty());
        rank(self).cmp(&rank(other)).then_with(|| self.pre_release.cmp(&other.pre_release))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Alternatives, each a list of bounds that must all hold.
#[derive(Debug)]
pub(crate) struct Range(Vec<Vec<Bound>>);

#[derive(Debug)]
struct Bound {
    sign: Sign,
    version: Version,
    /// How many of its numbers were written.
    given: usize,
}

#[derive(Clone, Copy, Debug)]
enum Sign {
    Equal,
    Unequal,
    Above,
    Below,
    AtLeast,
    AtMost,
    Tilde,
    Caret,
}

impl Range {
    pub fn parse(text: &str) -> Option<Self> {
        let text = Some(text).filter(|text| text.len() <= MAX_RANGE_BYTES)?;
        text.split("||").map(bounds).collect::<Option<_>>().map(Self)
    }

    /// Where a revision may also be a name, a plain version such as `1.2` is one.
    pub fn parse_unless_version(text: &str) -> Option<Self> {
        Self::parse(text).filter(|_| Version::parse(text).is_none())
    }

    /// A pre-release counts only for an alternative that names one.
    fn contains(&self, version: &Version) -> bool {
        self.0.iter().any(|bounds| {
            let takes_pre_releases = bounds.iter().any(|it| !it.version.pre_release.is_empty());
            (version.pre_release.is_empty() || takes_pre_releases)
                && bounds.iter().all(|bound| bound.holds_for(version))
        })
    }

    /// The candidate with the highest version in the range. Of equals, the first wins.
    pub fn highest<'a, T>(&self, candidates: impl Iterator<Item = (&'a str, T)>) -> Option<T> {
        let versions = candidates.filter_map(|(text, it)| Some((Version::parse(text)?, it)));
        let fitting = versions.filter(|(version, _)| self.contains(version));
        fitting.min_by(|(left, _), (right, _)| right.cmp(left)).map(|(_, it)| it)
    }
}

fn bounds(text: &str) -> Option<Vec<Bound>> {
    let mut words = text.split([' ', '\t', ',']).filter(|word| !word.is_empty());
    let mut bounds: Vec<Bound> = Vec::new();
    while let Some(word) = words.next() {
        let (sign, rest) =
            word.split_at(word.find(|c| !"<>=!~^-".contains(c)).unwrap_or(word.len()));
        let sign = match sign {
            "" | "=" => Sign::Equal,
            "!=" => Sign::Unequal,
            ">" => Sign::Above,
            "<" => Sign::Below,
            ">=" | "=>" => Sign::AtLeast,
            "<=" | "=<" => Sign::AtMost,
            "~" | "~>" => Sign::Tilde,
            "^" => Sign::Caret,
            "-" if rest.is_empty() => {
                bounds.last_mut().filter(|it| matches!(it.sign, Sign::Equal))?.sign = Sign::AtLeast;
                Sign::AtMost
            }
            _ => return None,
        };
        let text = if rest.is_empty() { words.next()? } else { rest };
        let (version, given, _) = Version::parse_partial(text)?;
        bounds.push(Bound { sign, version, given });
    }
    Some(bounds).filter(|bounds| !bounds.is_empty())
}

impl Bound {
    fn holds_for(&self, version: &Version) -> bool {
        let (own, given) = (&self.version, self.given);
        let first = |count: usize| version.numbers[..count].cmp(&own.numbers[..count]);
        let within = |count| version >= own && first(count).is_eq();
        // `1.2` stands for all of `1.2.x`.
        let order = if given == 3 { version.cmp(own) } else { first(given) };
        match self.sign {
            Sign::Equal if given == 3 => order.is_eq(),
            Sign::Tilde if given == 3 && own.numbers == [0; 3] => version >= own,
            Sign::Equal | Sign::Tilde => within(given.min(2)),
            Sign::Unequal => order.is_ne(),
            Sign::Above => order.is_gt(),
            Sign::AtMost => order.is_le(),
            Sign::Below => version < own,
            Sign::AtLeast => version >= own,
            Sign::Caret => {
                within(own.numbers.iter().position(|&n| n > 0).map_or(given, |index| index + 1))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn matches(range: &str, version: &str) -> Option<bool> {
        Some(Range::parse(range)?.contains(&Version::parse(version)?))
    }

    #[test]
    fn ranges_meet_the_conformance_cases() {
        for case in bulkhead_conformance::cases("semver") {
            let text = |key: &str| case[key].as_str().unwrap();
            let found = matches(text("range"), text("version")).map_or(json!("error"), Value::from);
            assert_eq!(found, case["match"], "{case}");
        }
    }

    #[test]
    fn the_highest_is_chosen_by_number_and_not_by_text() {
        let tags = ["v1.9.0", "v1.10.0", "1.11.0-rc.2", "1.11.0-rc.10", "2.0.0", "latest"];
        let highest =
            |range| Range::parse(range).unwrap().highest(tags.iter().map(|it| (*it, *it)));
        assert_eq!(highest("1.*"), Some("v1.10.0"));
        assert_eq!(highest(">= 1.0.0-0, < 2"), Some("1.11.0-rc.10"));
        assert_eq!(highest("^3"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(5),
            ..ProptestConfig::default()
        })]

        #[test]
        fn opposite_signs_split_the_releases(
            bound in "[0-2](\\.[0-2x]){0,2}",
            version in "[0-2](\\.[0-2]){2}",
        ) {
            let holds = |sign| matches(&format!("{sign}{bound}"), &version).unwrap();
            for (sign, opposite) in [("=", "!="), ("<", ">="), (">", "<=")] {
                prop_assert_ne!(holds(sign), holds(opposite), "{}", sign);
            }
        }
    }
}
