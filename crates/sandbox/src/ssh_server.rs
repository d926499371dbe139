//! Serves Git repositories through OpenSSH's `sshd`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::process::output_of;
use crate::{Process, Repo, Scratch, Suite, free_port};

/// As root, `sshd` would need an account and a folder of the system, so it runs as this user.
const NOBODY: u32 = 65534;

/// An SSH server on a loopback port, with one user, `git`, and one key that may log in.
pub struct SshServer {
    port: u16,
    _process: Process,
    folder: Scratch,
}

impl SshServer {
    /// Serves copies of `repos`, as they are now, by these names.
    pub async fn start(repos: &[(&str, &Repo)]) -> Result<Self> {
        let (folder, port) = (Scratch::new()?, free_port()?);
        let (home, shown) = (folder.path(), folder.path().display());
        for (name, repo) in repos {
            repo.git(&["clone", "--bare", "--no-hardlinks", ".", &format!("{shown}/{name}")])?;
        }
        for key in ["host-key", "user-key"] {
            make_key(&home.join(key))?;
        }
        // The cache lies in a home folder, which the server's user may not be able to enter.
        output_of(
            Command::new("cp").arg("-R").arg(Suite::OpenSsh.folder()?).arg(home.join("usr")),
        )?;
        let owner = home.metadata()?;
        let (user, group) =
            if owner.uid() == 0 { (NOBODY, NOBODY) } else { (owner.uid(), owner.gid()) };
        fs::write(home.join("passwd"), format!("git:*:{user}:{group}::{shown}:/bin/sh\n"))?;
        fs::write(home.join("group"), format!("git:*:{group}:\n"))?;
        fs::write(home.join("config"), config(home, port))?;
        output_of(Command::new("chown").args(["-hR", &format!("{user}:{group}")]).arg(home))?;

        let mut sshd = Command::new(home.join("usr/bin/sshd"));
        sshd.args(["-D", "-e", "-f"])
            .arg(home.join("config"))
            .uid(user)
            .gid(group)
            .current_dir(home);
        // Gives the server the account above in place of the system's.
        sshd.env_clear().env("LD_PRELOAD", home.join("usr/lib/libnss_wrapper.so"));
        sshd.env("NSS_WRAPPER_PASSWD", home.join("passwd"))
            .env("NSS_WRAPPER_GROUP", home.join("group"));
        let process = Process::spawn(sshd)?;
        process.wait_for_log("Server listening").await?;
        Ok(Self { port, _process: process, folder })
    }

    /// The URL of the repository with this name.
    pub fn url(&self, name: &str) -> String {
        format!("ssh://git@127.0.0.1:{}/~/{name}", self.port)
    }

    /// The server's line for a `known_hosts` file.
    pub fn known_host(&self) -> Result<String> {
        let key = fs::read_to_string(self.folder.path().join("host-key.pub"))?;
        Ok(format!("[127.0.0.1]:{} {key}", self.port))
    }

    /// The private key that may log in.
    pub fn user_key(&self) -> Result<String> {
        Ok(fs::read_to_string(self.folder.path().join("user-key"))?)
    }

    /// A private key that may not, and its public half.
    pub fn other_key() -> Result<(String, String)> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("key");
        make_key(&path)?;
        Ok((fs::read_to_string(&path)?, fs::read_to_string(path.with_extension("pub"))?))
    }
}

fn make_key(path: &Path) -> Result<()> {
    let mut keygen = Command::new(Suite::OpenSsh.program("ssh-keygen")?);
    output_of(keygen.args(["-q", "-t", "ed25519", "-N", "", "-C", "sandbox", "-f"]).arg(path))
        .map(drop)
}

fn config(home: &Path, port: u16) -> String {
    let (home, path) = (home.display(), std::env::var("PATH").unwrap_or_default());
    format!(
        "ListenAddress 127.0.0.1:{port}
         HostKey \"{home}/host-key\"
         AuthorizedKeysFile user-key.pub
         SshdSessionPath \"{home}/usr/libexec/sshd-session\"
         SshdAuthPath \"{home}/usr/libexec/sshd-auth\"
         PidFile none
         StrictModes no
         PerSourcePenalties no
         AuthenticationMethods publickey
         DisableForwarding yes
         AcceptEnv GIT_PROTOCOL
         SetEnv \"PATH={path}\"
        "
    )
}
