//! etcd, kube-apiserver and kube-controller-manager on loopback ports.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use serde_json::json;

use crate::pki::Authority;
use crate::runtime::{self, Task};
use crate::{AuditLog, Client, Object, Process, Program, Scratch, audit, eventually, node};

/// The user behind [`ControlPlane::admin`].
pub const ADMIN: &str = "admin";
/// The user behind [`ControlPlane::controller`].
pub const CONTROLLER: &str = "bulkhead";
pub(crate) const CONTROLLER_MANAGER: &str = "system:kube-controller-manager";
pub(crate) const NODE: &str = "sandbox-node";
const SUPERUSERS: Option<&str> = Some("system:masters");

/// A user of the control plane.
#[derive(Clone)]
pub struct Persona {
    /// The name that RBAC and the audit log know.
    pub user: String,
    /// A kubeconfig file with this user's credentials.
    pub kubeconfig: PathBuf,
    /// A client with the same credentials.
    pub client: Client,
}

/// A running control plane with a stand-in node. It stops when dropped.
pub struct ControlPlane {
    admin: Persona,
    controller: Persona,
    _node: Task,
    _controller_manager: Process,
    api_server: Process,
    _etcd: Process,
    site: Site,
}

impl ControlPlane {
    /// The one control plane of this process, started by the first call.
    ///
    /// # Panics
    /// If it cannot start.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Result<ControlPlane>> = LazyLock::new(ControlPlane::start);
        SHARED.as_ref().unwrap_or_else(|error| panic!("the sandbox did not start: {error:#}"))
    }

    /// Starts a control plane, and blocks until it is ready.
    pub fn start() -> Result<Self> {
        for program in [Program::Etcd, Program::KubeApiserver] {
            program.path()?;
        }
        // The programs cannot inherit a socket, so another process may take a port before them.
        runtime::block_on(Self::boot()).or_else(|_| runtime::block_on(Self::boot()))
    }

    async fn boot() -> Result<Self> {
        let site = Site::new()?;
        let admin = site.persona(ADMIN, SUPERUSERS)?;
        let mut etcd = Process::spawn(site.etcd()?)?;
        let mut api_server = Process::spawn(site.api_server()?)?;
        let client = &admin.client;
        wait_until_served(client, "/readyz", [&mut etcd, &mut api_server]).await?;

        let mut controller_manager = Process::spawn(site.controller_manager()?)?;
        let first_work = "/api/v1/namespaces/default/serviceaccounts/default";
        wait_until_served(client, first_work, [&mut controller_manager, &mut api_server]).await?;

        bind_cluster_admin(client, CONTROLLER).await?;
        Ok(Self {
            controller: site.persona(CONTROLLER, None)?,
            _node: runtime::spawn(node::run(site.persona(NODE, SUPERUSERS)?.client)),
            _controller_manager: controller_manager,
            _etcd: etcd,
            admin,
            api_server,
            site,
        })
    }

    /// The API server's URL.
    pub fn url(&self) -> String {
        self.site.url()
    }

    /// The API server's process id.
    pub fn api_server_id(&self) -> u32 {
        self.api_server.id()
    }

    /// The user [`ADMIN`], whom no rule limits.
    pub fn admin(&self) -> &Persona {
        &self.admin
    }

    /// The user [`CONTROLLER`], bound to `cluster-admin`, for Bulkhead alone.
    pub fn controller(&self) -> &Persona {
        &self.controller
    }

    /// Credentials for `user`, who has no rights until a binding gives some.
    pub fn persona(&self, user: &str) -> Result<Persona> {
        self.site.persona(user, None)
    }

    /// Credentials for `user`, bound to `cluster-admin` like [`ControlPlane::controller`]. Tests
    /// that share a control plane use these to tell their requests apart in the audit log.
    pub async fn cluster_admin(&self, user: &str) -> Result<Persona> {
        bind_cluster_admin(&self.admin.client, user).await?;
        self.persona(user)
    }

    /// The audit log, from its beginning.
    pub fn audit(&self) -> AuditLog {
        AuditLog::new(self.site.folder().join("audit.log"))
    }
}

async fn wait_until_served(client: &Client, path: &str, mut by: [&mut Process; 2]) -> Result<()> {
    let answered = eventually(path, || {
        let alive = by.iter_mut().try_for_each(|process| process.ensure_running());
        async move {
            match alive {
                Ok(()) => client.request(http::Method::GET, path, None).await.map(|_| Ok(())),
                ended => Ok(ended),
            }
        }
    });
    answered.await?.context("a program of the control plane did not start")
}

async fn bind_cluster_admin(admin: &Client, user: &str) -> Result<()> {
    let name = format!("sandbox:{user}");
    let binding = Object::new("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", &name);
    let fields = json!({
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "User", "name": user}],
    });
    admin.apply_object(&binding.with(fields)).await?;
    admin.wait_for_access(user, json!({"verb": "*", "group": "*", "resource": "*"})).await
}

/// The files and ports of one control plane, and the command lines that use them.
struct Site {
    authority: Authority,
    scratch: Scratch,
    api_port: u16,
    etcd_url: String,
    etcd_peer_url: String,
    kubeconfigs: AtomicUsize,
}

impl Site {
    fn new() -> Result<Self> {
        let (authority, scratch) = (Authority::new()?, Scratch::new()?);
        let server = authority.loopback_server()?;
        let signing_key = rcgen::KeyPair::generate()?;
        for (name, text) in [
            ("ca.crt", authority.certificate()),
            ("server.crt", server.certificate),
            ("server.key", server.key),
            ("tokens.key", signing_key.serialize_pem()),
            ("tokens.pub", signing_key.public_key_pem()),
            ("audit-policy.json", audit::policy().to_string()),
        ] {
            fs::write(scratch.path().join(name), text)?;
        }
        // Held together, so that the three differ.
        let listen = || TcpListener::bind("127.0.0.1:0");
        let (api, etcd, peer) = (listen()?, listen()?, listen()?);
        Ok(Self {
            authority,
            scratch,
            api_port: api.local_addr()?.port(),
            etcd_url: format!("http://{}", etcd.local_addr()?),
            etcd_peer_url: format!("http://{}", peer.local_addr()?),
            kubeconfigs: AtomicUsize::new(0),
        })
    }

    fn folder(&self) -> &Path {
        self.scratch.path()
    }

    fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.api_port)
    }

    fn persona(&self, user: &str, group: Option<&str>) -> Result<Persona> {
        let config = self.authority.kubeconfig(&self.url(), user, group)?;
        // Numbered, so that no file is rewritten while a program reads it.
        let number = self.kubeconfigs.fetch_add(1, Ordering::Relaxed);
        let label = user.replace(|c: char| !c.is_alphanumeric(), "-");
        let kubeconfig = self.folder().join(format!("{label}.{number}.kubeconfig"));
        fs::write(&kubeconfig, format!("{config:#}"))?;
        Ok(Persona { user: user.to_owned(), client: Client::connect(&kubeconfig)?, kubeconfig })
    }

    fn command(&self, program: Program, flags: &[&str]) -> Result<Command> {
        let mut command = Command::new(program.path()?);
        // A proxy setting or an ETCD_ variable of the user's would change what the programs do.
        command.current_dir(self.folder()).env_clear().args(flags);
        Ok(command)
    }

    fn etcd(&self) -> Result<Command> {
        let flags = [
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            &format!("--listen-client-urls={}", self.etcd_url),
            &format!("--advertise-client-urls={}", self.etcd_url),
            &format!("--listen-peer-urls={}", self.etcd_peer_url),
        ];
        self.command(Program::Etcd, &flags)
    }

    fn api_server(&self) -> Result<Command> {
        let flags = [
            &format!("--etcd-servers={}", self.etcd_url),
            &format!("--secure-port={}", self.api_port),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=server.crt",
            "--tls-private-key-file=server.key",
            "--client-ca-file=ca.crt",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=tokens.pub",
            "--service-account-signing-key-file=tokens.key",
            "--service-cluster-ip-range=10.96.0.0/16",
            // Calls to a Service then go to its endpoints. Pods have no address, so such a call
            // fails at once, and nothing is sent to a cluster IP that may be a real host's.
            "--enable-aggregator-routing",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
            // In megabytes: the log must never be rotated.
            "--audit-log-maxsize=1000000",
        ];
        self.command(Program::KubeApiserver, &flags)
    }

    fn controller_manager(&self) -> Result<Command> {
        let kubeconfig = self.persona(CONTROLLER_MANAGER, SUPERUSERS)?.kubeconfig;
        let flags = [
            &format!("--kubeconfig={}", kubeconfig.display()),
            "--secure-port=0",
            "--leader-elect=false",
            "--root-ca-file=ca.crt",
            "--service-account-private-key-file=tokens.key",
            // It would create its default folder, under /usr.
            "--flex-volume-plugin-dir=volume-plugins",
        ];
        self.command(Program::KubeControllerManager, &flags)
    }
}
