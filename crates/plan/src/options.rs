//! Sync options, as apps, operations and manifests write them.

/// Whether an object may be deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Guard {
    /// Yes.
    #[default]
    Allow,
    /// Once someone approves.
    Confirm,
    /// No.
    Forbid,
}

/// What happens to a deleted object's dependants.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub enum Propagation {
    /// They go first.
    #[default]
    Foreground,
    /// They go afterwards.
    Background,
    /// They stay.
    Orphan,
}

/// Declares each option once: its field, its name and its default.
macro_rules! options {
    ($($(#[$doc:meta])* $field:ident: $type:ty = $name:literal or $default:expr,)*) => {
        /// A set of sync options. One that was not written is left to a wider scope.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Options {
            $($field: Option<$type>,)*
        }

        impl Options {
            $($(#[$doc])* pub fn $field(&self) -> $type { self.$field.unwrap_or($default) })*

            /// These options, with `wider`'s for those that are not set.
            pub fn or(self, wider: Self) -> Self {
                Self { $($field: self.$field.or(wider.$field),)* }
            }

            /// Takes in one `Name=value`. Returns whether it was understood.
            pub fn set(&mut self, entry: &str) -> bool {
                let Some((name, value)) = entry.split_once('=') else { return false };
                let value = value.trim().to_ascii_lowercase();
                match name.trim() {
                    $($name => Word::read(&value).map(|value| self.$field = Some(value)).is_some(),)*
                    _ => false,
                }
            }
        }
    };
}

options! {
    /// Whether a sync may delete the object.
    prune: Guard = "Prune" or Guard::Allow,
    /// Whether deleting the app may delete the object.
    delete: Guard = "Delete" or Guard::Allow,
    /// Prune once everything else is applied and healthy.
    prune_last: bool = "PruneLast" or false,
    /// What happens to a pruned object's dependants.
    propagation: Propagation = "PrunePropagationPolicy" or Propagation::Foreground,
    /// Replace the whole object.
    replace: bool = "Replace" or false,
    /// Delete and create an object that cannot be changed in place.
    force: bool = "Force" or false,
    /// Refuse unknown fields.
    validate: bool = "Validate" or true,
    /// Begin the sync though the object's kind is not served yet.
    skip_dry_run_on_missing_kind: bool = "SkipDryRunOnMissingResource" or false,
    /// Leave out objects that are in sync.
    out_of_sync_only: bool = "ApplyOutOfSyncOnly" or false,
    /// Keep the live values of ignored fields.
    respect_ignore_differences: bool = "RespectIgnoreDifferences" or false,
    /// Create the destination namespace.
    create_namespace: bool = "CreateNamespace" or false,
    /// Take over the fields that kubectl's client-side apply owns.
    migrate_client_side_apply: bool = "ClientSideApplyMigration" or true,
    /// Has no effect: Bulkhead applies on the server.
    server_side_apply: bool = "ServerSideApply" or true,
    /// Has no effect: another app's object always fails the sync.
    fail_on_shared: bool = "FailOnSharedResource" or true,
}

impl Options {
    /// The options among `entries`. Later ones win.
    pub fn parse<S: AsRef<str>>(entries: impl IntoIterator<Item = S>) -> Self {
        let mut options = Self::default();
        for entry in entries {
            options.set(entry.as_ref());
        }
        options
    }
}

trait Word: Sized {
    fn read(lowercase: &str) -> Option<Self>;
}

impl Word for bool {
    fn read(lowercase: &str) -> Option<Self> {
        lowercase.parse().ok()
    }
}

impl Word for Guard {
    fn read(lowercase: &str) -> Option<Self> {
        match lowercase {
            "true" => Some(Self::Allow),
            "confirm" => Some(Self::Confirm),
            "false" => Some(Self::Forbid),
            _ => None,
        }
    }
}

impl Word for Propagation {
    fn read(lowercase: &str) -> Option<Self> {
        match lowercase {
            "foreground" => Some(Self::Foreground),
            "background" => Some(Self::Background),
            "orphan" => Some(Self::Orphan),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_objects_options_win_over_its_apps() {
        let app = Options::parse(["Prune=false", "Replace=true"]);
        let object = Options::parse([" Prune = Confirm "]).or(app);
        assert_eq!(
            (object.prune(), object.replace(), object.validate()),
            (Guard::Confirm, true, true)
        );
    }

    #[test]
    fn what_is_not_understood_changes_nothing() {
        let mut options = Options::parse(["Prune=false"]);
        assert!(!options.set("Prune=maybe") && !options.set("Purge=true") && !options.set("Prune"));
        assert_eq!(options.prune(), Guard::Forbid);
    }
}
