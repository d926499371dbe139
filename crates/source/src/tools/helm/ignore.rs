//! The files of a chart's folder that `helm package` would take.

use bulkhead_glob::PathPattern;

use crate::SourceError;
use crate::snapshot::{Found, Snapshot, join};
use crate::tools::layout::Layout;
use crate::tools::{ToolError, find_file, read_text};

const FILE_NAME: &str = ".helmignore";
const DEFAULT_RULE: &str = "templates/.?*";

/// Puts the chart at `to`, without what its `.helmignore` leaves out.
pub(in crate::tools) fn copy_chart(
    layout: &mut Layout,
    snapshot: &Snapshot,
    chart: &Found,
    to: &str,
) -> Result<(), SourceError> {
    let path = join(&chart.path, FILE_NAME);
    let text = find_file(snapshot, &path)?.map(|file| read_text(snapshot, &file)).transpose()?;
    let lines = text.iter().flat_map(|text| text.lines()).map(str::trim).chain([DEFAULT_RULE]);
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    let unreadable =
        |line| ToolError::file(&path, format!("Helm cannot read `{line}`; correct it"));
    let rules = lines.map(|line| Rule::new(line).ok_or_else(|| unreadable(line)));
    let rules: Vec<_> = rules.collect::<Result<_, _>>()?;
    let deadline = layout.deadline;
    let skip = |path: &str, is_folder| {
        // Once the time is up, the next step of the copy says so.
        rules.iter().any(|rule| deadline.check().is_err() || rule.ignores(path, is_folder))
    };
    layout.copy(snapshot, chart, to, &skip)?;
    deadline.check()
}

struct Rule {
    pattern: PathPattern,
    /// Unlike in Git, it then ignores all that it does not match.
    is_negated: bool,
    is_for_folders: bool,
    is_for_names: bool,
}

impl Rule {
    fn new(line: &str) -> Option<Self> {
        let text = line.strip_prefix('!').unwrap_or(line);
        let text = text.strip_suffix('/').unwrap_or(text);
        let pattern = PathPattern::new(text.strip_prefix('/').unwrap_or(text)).ok();
        Some(Self {
            pattern: pattern.filter(|_| !text.contains("**"))?,
            is_negated: line.starts_with('!'),
            is_for_folders: line.ends_with('/'),
            is_for_names: !text.contains('/'),
        })
    }

    fn ignores(&self, path: &str, is_folder: bool) -> bool {
        let name = path.rsplit('/').next().filter(|_| self.is_for_names).unwrap_or(path);
        ((is_folder || !self.is_for_folders) && self.pattern.matches(name)) != self.is_negated
    }
}
