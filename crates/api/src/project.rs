//! The AppProject resource.

use std::collections::BTreeMap;

use crate::shape::shapes;
use crate::{Destination, Meta};

shapes! {
    /// The limits of a group of Applications.
    struct AppProject {
        required {
            /// Standard object metadata.
            metadata: Meta,
            /// What the project's apps may do.
            spec: ProjectSpec,
        }
        optional {
            /// The tokens that were issued for the project's roles.
            status: ProjectStatus,
        }
    }

    /// What a project's apps may do.
    struct ProjectSpec {
        optional {
            /// A note for people.
            description: String,
            /// The namespaces whose Applications may use this project: globs or `/regex/`.
            source_namespaces: Vec<String>,
            /// The repositories that apps may read: globs, with `!` to take away.
            source_repos: Vec<String>,
            /// The clusters and namespaces that apps may write to: globs, with `!` to take away.
            destinations: Vec<Destination>,
            /// Allow only clusters that are registered for this project.
            permit_only_project_scoped_clusters: bool,
            /// The cluster-scoped kinds that apps may manage. Absent means none.
            cluster_resource_whitelist: Vec<ClusterResourcePattern>,
            /// The cluster-scoped kinds that apps may not manage.
            cluster_resource_blacklist: Vec<ClusterResourcePattern>,
            /// The namespaced kinds that apps may manage. Absent means all; empty means none.
            namespace_resource_whitelist: Option<Vec<KindPattern>>,
            /// The namespaced kinds that apps may not manage.
            namespace_resource_blacklist: Vec<KindPattern>,
            /// The ServiceAccounts that apps write as, in place of the project identity.
            destination_service_accounts: Vec<DestinationServiceAccount>,
            /// When apps may sync.
            sync_windows: Vec<SyncWindow>,
            /// Report objects in an app's namespace that no app manages.
            orphaned_resources: Option<OrphanedResources>,
            /// Rights on the project's apps.
            roles: Vec<ProjectRole>,
            /// The GnuPG keys of which one must have signed each commit.
            signature_keys: Vec<SignatureKey>,
            /// Signature checks by repository.
            source_integrity: Option<SourceIntegrity>,
        }
    }

    /// Matches cluster-scoped objects.
    struct ClusterResourcePattern {
        required {
            /// A pattern for the API group. The core group is empty.
            group: String,
            /// A pattern for the kind.
            kind: String,
        }
        optional {
            /// A pattern for the name. Empty matches any.
            name: String,
        }
    }

    /// Matches kinds.
    struct KindPattern {
        required {
            /// A pattern for the API group. The core group is empty.
            group: String,
            /// A pattern for the kind.
            kind: String,
        }
    }

    /// The ServiceAccount that apps with a matching destination write as.
    struct DestinationServiceAccount {
        required {
            /// A glob for the cluster's URL.
            server: String,
            /// `NAME` in the destination namespace, or `NAMESPACE:NAME`.
            default_service_account: String,
        }
        optional {
            /// A glob for the destination namespace.
            namespace: String,
        }
    }

    /// A recurring time in which syncs are allowed or denied.
    struct SyncWindow {
        optional {
            /// `allow` or `deny`.
            kind: String,
            /// When it opens, in cron's five fields.
            schedule: String,
            /// How long it stays open, such as `1h30m`.
            duration: String,
            /// The schedule's time zone. The default is UTC.
            time_zone: String,
            /// Globs for the names of the apps that it covers.
            applications: Vec<String>,
            /// Globs for their destination namespaces.
            namespaces: Vec<String>,
            /// Globs for their clusters.
            clusters: Vec<String>,
            /// An app must match each of those lists that is set, not just one.
            and_operator: bool,
            /// Manual syncs pass when automatic ones are blocked.
            manual_sync: bool,
            /// A sync that began when it was allowed may finish.
            sync_overrun: bool,
            /// A note for people.
            description: String,
        }
    }

    /// How objects that no app manages are reported.
    struct OrphanedResources {
        optional {
            /// Put a warning condition on the app.
            warn: Option<bool>,
            /// Objects that do not count.
            ignore: Vec<OrphanPattern>,
        }
    }

    /// Matches objects that are not reported as orphans.
    struct OrphanPattern {
        optional {
            /// A glob for the API group.
            group: String,
            /// A glob for the kind. Empty matches any.
            kind: String,
            /// A glob for the name. Empty matches any.
            name: String,
        }
    }

    /// Rights on a project's apps.
    struct ProjectRole {
        required {
            /// The role's name.
            name: String,
        }
        optional {
            /// A note for people.
            description: String,
            /// Lines of the form `p, proj:PROJECT:ROLE, RESOURCE, ACTION, OBJECT, EFFECT`.
            policies: Vec<String>,
            /// The groups whose members hold the role.
            groups: Vec<String>,
            /// The tokens that were issued for the role.
            jwt_tokens: Vec<JwtToken>,
        }
    }

    /// The record of an issued token. It does not hold the token.
    struct JwtToken {
        required {
            /// When it was issued, in Unix seconds.
            iat: i64,
        }
        optional {
            /// When it expires, in Unix seconds.
            exp: i64,
            /// Its id.
            id: String,
        }
    }

    /// A GnuPG key.
    struct SignatureKey {
        required {
            /// The key's id in hexadecimal.
            #[serde(rename = "keyID")]
            key_id: String,
        }
    }

    /// Checks on where a source came from.
    struct SourceIntegrity {
        required {
            /// The checks on Git repositories.
            git: GitIntegrity,
        }
    }

    /// The checks on Git repositories.
    struct GitIntegrity {
        required {
            /// The checks, each with the repositories that it covers.
            policies: Vec<GitIntegrityPolicy>,
        }
    }

    /// A signature check and the repositories that it covers.
    struct GitIntegrityPolicy {
        required {
            /// The repositories.
            repos: Vec<RepoPattern>,
            /// The check.
            gpg: GpgPolicy,
        }
    }

    /// Matches repositories.
    struct RepoPattern {
        required {
            /// A glob for the URL, with `!` to take away.
            url: String,
        }
    }

    /// Which commits must be signed, and by whom.
    struct GpgPolicy {
        required {
            /// `none`, `head` or `strict`.
            mode: String,
            /// The ids of the keys that count.
            keys: Vec<String>,
        }
    }

    /// The tokens that were issued for a project's roles.
    struct ProjectStatus {
        optional {
            /// The tokens of each role.
            jwt_tokens_by_role: BTreeMap<String, JwtTokens>,
        }
    }

    /// The tokens of one role.
    struct JwtTokens {
        optional {
            /// Their records.
            items: Vec<JwtToken>,
        }
    }
}
