//! How each Git host announces a push.

use axum::http::HeaderMap;

/// GitLab sends pushes under this name, and also events that concern no repository.
pub(super) const MIXED_EVENT: &str = "System Hook";

pub(super) struct Provider {
    /// The header that gives the sender away.
    mark: &'static str,
    event_header: &'static str,
    /// The events after which a ref may have moved.
    pub pushes: &'static [&'static str],
    /// The key of its secret in `argocd-secret`.
    pub key: &'static str,
    pub proof_header: &'static str,
    pub proof: Proof,
    /// The field of the payload that describes the repository.
    pub subject: Subject,
    /// JSON pointers into that field: to a URL, or to a list of links.
    pub urls: &'static [&'static str],
}

/// How a request shows that its sender knows the secret.
pub(super) enum Proof {
    /// The secret itself.
    Token,
    /// The same, but Bitbucket writes a UUID with braces in some places and without in others.
    Uuid,
    /// The HMAC-SHA256 of the payload in hex, after this prefix.
    Signature(&'static str),
}

pub(super) enum Subject {
    Repository,
    Project,
}

/// Gitea and Forgejo send the headers of Gogs and also those of GitHub. Bitbucket Cloud sends the
/// event header of Bitbucket Server. So the order matters.
pub(super) static PROVIDERS: [Provider; 5] = [
    Provider {
        mark: "X-Gogs-Event",
        event_header: "X-Gogs-Event",
        pushes: &["push", "create", "delete"],
        key: "webhook.gogs.secret",
        proof_header: "X-Gogs-Signature",
        proof: Proof::Signature(""),
        subject: Subject::Repository,
        urls: &["/html_url", "/clone_url", "/ssh_url"],
    },
    Provider {
        mark: "X-GitHub-Event",
        event_header: "X-GitHub-Event",
        pushes: &["push"],
        key: "webhook.github.secret",
        proof_header: "X-Hub-Signature-256",
        proof: Proof::Signature("sha256="),
        subject: Subject::Repository,
        urls: &["/html_url", "/clone_url", "/ssh_url"],
    },
    Provider {
        mark: "X-Gitlab-Event",
        event_header: "X-Gitlab-Event",
        pushes: &["Push Hook", "Tag Push Hook", MIXED_EVENT],
        key: "webhook.gitlab.secret",
        proof_header: "X-Gitlab-Token",
        proof: Proof::Token,
        subject: Subject::Project,
        urls: &["/web_url", "/git_http_url", "/git_ssh_url"],
    },
    Provider {
        mark: "X-Hook-UUID",
        event_header: "X-Event-Key",
        pushes: &["repo:push"],
        key: "webhook.bitbucket.uuid",
        proof_header: "X-Hook-UUID",
        proof: Proof::Uuid,
        subject: Subject::Repository,
        urls: &["/links/html/href"],
    },
    Provider {
        mark: "X-Event-Key",
        event_header: "X-Event-Key",
        pushes: &["repo:refs_changed", "mirror:repo_synchronized"],
        key: "webhook.bitbucketserver.secret",
        proof_header: "X-Hub-Signature",
        proof: Proof::Signature("sha256="),
        subject: Subject::Repository,
        urls: &["/links/clone"],
    },
];

impl Provider {
    /// Who a request claims to be from, and its event.
    pub fn of(headers: &HeaderMap) -> Option<(&'static Self, &str)> {
        let provider = PROVIDERS.iter().find(|provider| headers.contains_key(provider.mark))?;
        Some((provider, headers.get(provider.event_header)?.to_str().ok()?))
    }
}
