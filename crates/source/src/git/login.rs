//! Hands a remote's access to Git: by variables, which unlike a command line are hidden from other
//! users, and by private files that last for one fetch.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use bulkhead_policy::RepoUrl;
use tempfile::TempDir;
use tokio::process::Command;

use crate::remote::Access;
use crate::scratch::Scratch;

/// Leaves SSH no identity, agent or configuration of Bulkhead's own. The paths are relative to the
/// folder that Git runs in.
const SSH: &str = "exec ssh -F /dev/null -o BatchMode=yes -o IdentitiesOnly=yes \
    -o IdentityFile=ssh-key -o IdentityAgent=none -o PreferredAuthentications=publickey \
    -o UserKnownHostsFile=known-hosts -o GlobalKnownHostsFile=/dev/null -o UpdateHostKeys=no \
    -o CheckHostIP=no -o ServerAliveInterval=30 -o ConnectTimeout=60";

/// The keys and certificates of one remote, as files that vanish when this is dropped.
pub(super) struct KeyFiles(Option<TempDir>);

impl KeyFiles {
    pub fn write(scratch: &Scratch, access: &Access) -> io::Result<Self> {
        let mut files = files(access).peekable();
        let folder = files.peek().map(|_| scratch.folder()).transpose()?;
        for (folder, (name, _, text)) in folder.iter().cycle().zip(files) {
            let mut options = OpenOptions::new();
            let file =
                options.write(true).create_new(true).mode(0o600).open(folder.path().join(name));
            file?.write_all(text.as_bytes())?;
        }
        Ok(Self(folder))
    }

    pub fn present(&self, access: &Access, git: &mut Command) {
        if let Some(folder) = &self.0 {
            git.current_dir(folder);
            git.envs(
                files(access).filter_map(|(name, it, _)| Some((it?, folder.path().join(name)))),
            );
        }
        let route = &access.route;
        if access.known_hosts.is_some() {
            let is_strict = if route.insecure { "no" } else { "yes" };
            git.env("GIT_SSH_COMMAND", format!("{SSH} -o StrictHostKeyChecking={is_strict}"));
            git.env("GIT_SSH_VARIANT", "ssh");
        }
        if route.insecure {
            git.env("GIT_SSL_NO_VERIFY", "1");
        }
        if let Some(proxy) = &route.proxy {
            git.env_remove("HTTPS_PROXY").env_remove("NO_PROXY");
            git.env("http_proxy", &**proxy).env("https_proxy", &**proxy);
            git.env("no_proxy", route.no_proxy.as_deref().unwrap_or_default());
        }
    }
}

/// Each file's name, the variable that points Git to it, and its content.
fn files(access: &Access) -> impl Iterator<Item = (&'static str, Option<&'static str>, &str)> {
    let (identity, hosts) = (&access.identity, access.known_hosts.as_deref());
    let certificate = |part: usize| identity.certificate.as_ref().map(|it| &*it[part]);
    let all = [
        ("ssh-key", None, hosts.and(identity.ssh_key.as_deref())),
        ("known-hosts", None, hosts),
        ("authorities", Some("GIT_SSL_CAINFO"), access.authorities.values().next().map(|it| &**it)),
        ("certificate", Some("GIT_SSL_CERT"), certificate(0)),
        ("certificate-key", Some("GIT_SSL_KEY"), certificate(1)),
    ];
    all.into_iter().filter_map(|(name, variable, text)| Some((name, variable, text?)))
}

/// The URL for Git's command line: with no password, and with a user only for SSH.
pub(super) fn address(url: &RepoUrl) -> String {
    let shown = url.to_string();
    match url::Url::parse(url.fetch_url()) {
        Ok(parsed) if parsed.scheme() == "ssh" && !parsed.username().is_empty() => {
            shown.replacen("://", &format!("://{}@", parsed.username()), 1)
        }
        _ => shown,
    }
}
