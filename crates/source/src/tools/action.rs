//! A run of a tool, with all that its output depends on.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use bulkhead_confine::Grants;

use super::Site;
use super::layout::Layout;
use crate::ContentKey;
use crate::key::KeyBuilder;

/// Where a layout has the files of the source's own repository.
pub(super) const REPOSITORY: &str = "repository";

#[derive(Clone)]
pub(super) struct Command {
    pub program: PathBuf,
    pub arguments: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Action {
    pub(super) layout: Layout,
    /// The working directory, in the layout.
    pub(super) directory: String,
    /// They run one after another, and the last prints the manifests.
    pub(super) commands: Vec<Command>,
    pub(super) variables: Vec<(String, String)>,
    /// What the commands reach besides the layout.
    pub(super) grants: Grants,
    pub(super) may_write: bool,
    pub(super) may_run_files: bool,
    /// The output may hold values that were drawn at random or fetched, and so are not anyone's
    /// who has the same inputs.
    pub(super) may_invent: bool,
    /// A command that runs and fails counts as one that printed nothing.
    pub(super) is_question: bool,
    pub(super) wording: Wording,
}

/// What is needed only to tell of a failure.
#[derive(Clone, Default)]
pub(super) struct Wording {
    pub tool: String,
    pub subject: String,
    /// Paths in the layout, and what the user calls them.
    pub names: Vec<(String, String)>,
    /// Paths in the layout of files in which any value may be a secret.
    pub secret_files: Vec<String>,
    pub secret_values: Vec<String>,
    /// Why nothing that the tool says is shown, if so.
    pub silence: Option<&'static str>,
}

impl Action {
    pub(super) fn new(tool: &str, site: &Site) -> Self {
        let (tool, subject) = (tool.to_owned(), site.subject().to_owned());
        let names = vec![(format!("{REPOSITORY}/"), String::new())];
        Self {
            layout: Layout::new(site.deadline),
            directory: String::new(),
            commands: Vec::new(),
            variables: Vec::new(),
            grants: Grants::default(),
            may_write: false,
            may_run_files: false,
            may_invent: false,
            is_question: false,
            wording: Wording { tool, subject, names, ..Wording::default() },
        }
    }

    /// What messages call the output.
    pub fn origin(&self) -> String {
        format!("{} ({})", self.wording.subject, self.wording.tool)
    }

    pub fn key(&self) -> ContentKey {
        let mut key = KeyBuilder::default();
        self.layout.add_to_key(&mut key);
        key.add(&self.directory).add(self.commands.len().to_le_bytes());
        for Command { program, arguments } in &self.commands {
            key.add(program.as_os_str().as_encoded_bytes()).add_all(arguments);
        }
        // A program or a granted file that was replaced may give another output.
        for path in self.commands.iter().map(|command| &command.program).chain(&self.grants.run) {
            let file = path.metadata().ok().filter(|file| file.is_file());
            let stamp = file.map(|it| [it.mtime(), it.mtime_nsec(), it.size() as i64]);
            key.add_all(stamp.into_iter().flatten().map(i64::to_le_bytes));
        }
        key.add_all(self.variables.iter().flat_map(|(name, value)| [name, value]));
        key.add(format!("{:?}", (&self.grants, self.may_run_files, self.is_question)));
        key.finish()
    }
}
