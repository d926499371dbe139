//! Reads the URLs of remote bases and files as Kustomize does.

use crate::tools::is_web_url;

#[derive(Debug, PartialEq)]
pub(super) enum Remote {
    File,
    Base { repository: String, path: String, revision: String },
}

impl Remote {
    /// `None` for a path. Kustomize tries a web URL as a file and then as a repository; here its
    /// form decides, so that the project can judge it before anything is fetched.
    pub fn parse(text: &str) -> Option<Self> {
        let (address, query) = text.split_once('?').unwrap_or((text, ""));
        let address = address.strip_prefix("git::").unwrap_or(address);
        let address = match address.strip_prefix("github.com") {
            Some(rest) if rest.starts_with(['/', ':']) => {
                format!("https://github.com/{}", &rest[1..])
            }
            _ => address.to_owned(),
        };
        let host_end = match address.split_once("://") {
            Some((scheme, rest)) => scheme.len() + 3 + rest.find('/').unwrap_or(rest.len()),
            None => address
                .find([':', '/'])
                .filter(|&end| address[..end].contains('@') && address[end..].starts_with(':'))?,
        };
        let (host, path) = address.split_at(address.len().min(host_end + 1));
        let parameter = |name| query.split('&').find_map(|pair| pair.strip_prefix(name));
        let revision = parameter("ref=").or(parameter("version="));
        let marked = marked_end(path);
        let is_manifest = [".yaml", ".yml", ".json"].iter().any(|end| path.ends_with(end));
        let is_short = marked.is_none() && revision.is_none() && !path.contains('/');
        if is_web_url(text) && (is_manifest || is_short) {
            return Some(Self::File);
        }
        let (repository, path) = path.split_at(marked.unwrap_or_else(|| after_names(path, 0, 2)));
        let revision = percent_encoding::percent_decode_str(revision.unwrap_or_default());
        Some(Self::Base {
            repository: format!("{host}{repository}"),
            path: path.trim_start_matches('/').to_owned(),
            revision: revision.decode_utf8_lossy().into_owned(),
        })
    }
}

/// Where the repository's part of `path` ends, if something in it says so.
fn marked_end(path: &str) -> Option<usize> {
    let azure = path.find("_git/").map(|start| after_names(path, start, 2));
    let suffix = || format!("{path}/").find(".git/").map(|start| start + ".git".len());
    azure.or_else(|| path.find("//")).or_else(suffix)
}

fn after_names(path: &str, start: usize, count: usize) -> usize {
    path[start..].match_indices('/').nth(count - 1).map_or(path.len(), |(end, _)| start + end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_a_base_or_a_file() {
        for (text, repository, path, revision) in [
            ("github.com/a/b/c/d?ref=v1", "https://github.com/a/b", "c/d", "v1"),
            ("https://h/a/b/c//d?timeout=9&version=x%2Fy", "https://h/a/b/c", "d", "x/y"),
            ("git::https://h/a/b/c.git/d", "https://h/a/b/c.git", "d", ""),
            ("git@h:a/b.git", "git@h:a/b.git", "", ""),
            ("ssh://git@h:22/a/b/c", "ssh://git@h:22/a/b", "c", ""),
            ("https://h/a/b/_git/c/d", "https://h/a/b/_git/c", "d", ""),
            ("https://h/a/a.github.io", "https://h/a/a.github.io", "", ""),
        ] {
            let [repository, path, revision] = [repository, path, revision].map(String::from);
            assert_eq!(Remote::parse(text), Some(Remote::Base { repository, path, revision }));
        }
        assert_eq!(Remote::parse("https://h/a/b/releases/install.yaml"), Some(Remote::File));
        assert_eq!(Remote::parse("https://h/install"), Some(Remote::File));
        for path in ["../base", "a@b/c", "a:b.yaml", "github.company/a"] {
            assert_eq!(Remote::parse(path), None, "{path}");
        }
    }
}
