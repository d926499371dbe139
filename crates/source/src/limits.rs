//! The bounds that an administrator can set.

use std::time::{Duration, Instant};

use bulkhead_api::Settings;

use crate::SourceError;

/// The bounds on fetching and reading.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limits {
    pub fetch_time: Duration,
    pub repository_bytes: u64,
    pub cache_bytes: u64,
    /// For the files that one directory source selects.
    pub directory_bytes: u64,
}

impl Limits {
    pub fn from_settings(settings: &Settings) -> Self {
        let size = |key, default| setting(settings, key, parse_size).unwrap_or(default);
        let fetch_time = setting(settings, "bulkhead.git.timeout", parse_time);
        Self {
            fetch_time: fetch_time.unwrap_or(Duration::from_secs(90)),
            repository_bytes: size("bulkhead.git.maxRepositorySize", 1 << 30),
            cache_bytes: size("bulkhead.git.maxCacheSize", 8 << 30),
            directory_bytes: size("reposerver.max.combined.directory.manifests.size", 10_000_000),
        }
    }

    /// For the JSON of one app. Aliases and escapes make it larger than the files.
    pub fn output_bytes(&self) -> u64 {
        self.directory_bytes.saturating_mul(4)
    }
}

pub(crate) fn setting<T>(
    settings: &Settings,
    key: &str,
    parse: fn(&str) -> Option<T>,
) -> Option<T> {
    let text = settings.get(key)?;
    let value = parse(text);
    if value.is_none() {
        tracing::warn!(key, value = text, "the setting cannot be read; using its default");
    }
    value
}

pub(crate) fn parse_time(text: &str) -> Option<Duration> {
    let time: jiff::SignedDuration = text.parse().ok()?;
    time.try_into().ok().filter(|time: &Duration| !time.is_zero())
}

/// Reads a size such as `10M` or `1.5Gi`. Zero means no limit, as in Argo CD.
pub(crate) fn parse_size(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let units = [["", ""], ["k", "Ki"], ["M", "Mi"], ["G", "Gi"], ["T", "Ti"]];
    let unit = &text[number.len()..];
    let power = units.iter().position(|names| names.contains(&unit))?;
    let base: f64 = if unit.ends_with('i') { 1024.0 } else { 1000.0 };
    let bytes = number.parse::<f64>().ok()? * base.powi(power as i32);
    (bytes >= 0.0).then_some(if bytes == 0.0 { u64::MAX } else { bytes as u64 })
}

/// Ends work that runs on a thread of this process, where nothing else could stop it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline(Instant);

impl Deadline {
    const ALLOWED: Duration = Duration::from_secs(30);

    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn check(self) -> Result<(), SourceError> {
        if self.0.elapsed() > Self::ALLOWED {
            return Err(SourceError::TooSlow(Self::ALLOWED));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_kubernetes_quantities() {
        assert_eq!(parse_size("10M"), Some(10_000_000));
        assert_eq!(parse_size("1.5Ki"), Some(1536));
        assert_eq!(parse_size("42"), Some(42));
        assert_eq!(parse_size("0"), Some(u64::MAX));
        for bad in ["M", "-1M", "10MB", "ten"] {
            assert_eq!(parse_size(bad), None, "{bad}");
        }
    }

    #[test]
    fn an_unreadable_setting_keeps_its_default() {
        let limits = |time| {
            Limits::from_settings(&Settings::new("argocd", &[("bulkhead.git.timeout", time)]))
        };
        assert_eq!(limits("1m30s"), limits("soon"));
        assert_eq!(limits("250ms").fetch_time, Duration::from_millis(250));
    }
}
