//! The server, and pushes that reach apps through it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bulkhead_sandbox::{ControlPlane, DEADLINE, Object, Process, eventually};
use ring::hmac;
use serde_json::{Value, json};
use ureq::tls::{Certificate, RootCerts, TlsConfig, TlsConfigBuilder};

use crate::harness::{App, BINARY, Site, audit};
use crate::manifests::config_map;

const GITHUB_PUSH: (&str, &str) = ("X-GitHub-Event", "push");

/// A client of a server.
struct Caller {
    address: String,
    origin: String,
    agent: ureq::Agent,
}

impl Caller {
    async fn of(server: &Process) -> Result<Self> {
        let line = server.wait_for_log("the server is listening on").await?;
        Ok(Self::at("http", line.rsplit(' ').next().context("an address")?, TlsConfig::builder()))
    }

    #[expect(deprecated, reason = "ring is the workspace's one TLS provider")]
    fn at(scheme: &str, address: &str, tls: TlsConfigBuilder) -> Self {
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let config = config.tls_config(tls.unversioned_rustls_crypto_provider(provider).build());
        let agent = config.timeout_global(Some(DEADLINE)).build().new_agent();
        Self { address: address.into(), origin: format!("{scheme}://{address}"), agent }
    }

    fn secure(&self, tls: TlsConfigBuilder) -> Self {
        Self::at("https", &self.address, tls)
    }

    fn status(&self, path: &str) -> Result<u16> {
        Ok(self.agent.get(format!("{}{path}", self.origin)).call()?.status().as_u16())
    }

    fn post(&self, headers: &[(&str, &str)], payload: &str) -> Result<(u16, String)> {
        let mut request = self.agent.post(format!("{}/api/webhook", self.origin));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let mut reply = request.send(payload)?;
        Ok((reply.status().as_u16(), reply.body_mut().read_to_string()?))
    }

    /// Posts until the reply has `status`, and returns its text.
    async fn until(&self, status: u16, headers: &[(&str, &str)], payload: &str) -> Result<String> {
        eventually(&format!("the status {status}"), || async {
            let reply = self.post(headers, payload)?;
            ensure!(reply.0 == status, "{reply:?}");
            Ok(reply.1)
        })
        .await
    }

    /// Opens a connection and sends `text`.
    fn begin(&self, text: &str) -> Result<TcpStream> {
        let mut stream = TcpStream::connect(&self.address)?;
        stream.set_read_timeout(Some(DEADLINE))?;
        stream.write_all(text.as_bytes())?;
        Ok(stream)
    }
}

/// Everything that arrives until the server closes the connection.
fn rest(mut stream: TcpStream) -> Result<String> {
    let mut text = String::new();
    stream.read_to_string(&mut text)?;
    Ok(text)
}

fn server_user(site: &Site) -> String {
    format!("{}-server", site.name)
}

/// Starts a process that runs nothing but the server.
async fn lone_server(site: &Site, address: &str) -> Result<Process> {
    let persona = ControlPlane::shared().cluster_admin(&server_user(site)).await?;
    let mut command = Command::new(BINARY);
    command.args(["run", "server", "--server-address", address, "--namespace", &site.control]);
    command.arg("--kubeconfig").arg(&persona.kubeconfig);
    Process::spawn(command)
}

async fn put_secret(site: &Site, name: &str, values: Value) -> Result<()> {
    let labels = (name == "labelled").then(|| json!({"app.kubernetes.io/part-of": "argocd"}));
    let fields = json!({"metadata": {"labels": labels}, "stringData": values});
    site.admin.apply_object(&Object::new("v1", "Secret", &site.control, name).with(fields)).await?;
    Ok(())
}

async fn set_parameters(site: &Site, data: Value) -> Result<()> {
    let parameters = Object::config_map(&site.control, "argocd-cmd-params-cm");
    site.admin.patch(&parameters, &json!({"data": data})).await?;
    Ok(())
}

fn sign(secret: &str, payload: &str) -> String {
    hex::encode(hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()),
        payload.as_bytes(),
    ))
}

fn github_push(url: &str) -> String {
    json!({"after": "0".repeat(40), "repository": {"html_url": url}}).to_string()
}

/// Commits, announces it, and waits for the app. Polling is off, so only the notice can move it.
async fn push(
    (site, app, caller): (&Site, &App, &Caller),
    headers: &[(&str, &str)],
    payload: &str,
) -> Result<()> {
    let before = site.repo.git(&["rev-parse", "HEAD"])?;
    let revision = site.commit("web", &[config_map("web", &before)])?;
    assert_eq!(caller.post(headers, payload)?, (200, "accepted\n".into()), "{headers:?}");
    app.synced_at(&revision).await.map(drop)
}

#[tokio::test]
async fn each_provider_announces_a_push_in_its_own_spelling() -> Result<()> {
    let mut site = Site::prepare("hook-providers").await?;
    let secrets = json!({
        "webhook.github.secret": "$labelled:github",
        "webhook.gitlab.secret": "lab\n",
        "webhook.gogs.secret": "tea",
        "webhook.bitbucket.uuid": "{0a-1b}",
        "webhook.bitbucketserver.secret": "bucket",
    });
    put_secret(&site, "argocd-secret", secrets).await?;
    put_secret(&site, "labelled", json!({"github": "hub"})).await?;
    site.launch().await?;
    let app = site.deploy("web", &[config_map("web", "first")], json!({})).await?;
    let all = (&site, &app, &Caller::of(site.process()).await?);
    let path = site.repo.url().splitn(4, '/').last().context("a path")?.trim_end_matches(".git");
    let (web, ssh) = (format!("https://127.0.0.1/{path}"), format!("git@127.0.0.1:{path}.git"));

    let payload = github_push(&web.to_uppercase());
    let signature = format!("sha256={}", sign("hub", &payload));
    push(all, &[GITHUB_PUSH, ("X-Hub-Signature-256", &signature)], &payload).await?;

    let payload = json!({"project": {"web_url": "https://web.test/a", "git_ssh_url": ssh}});
    let headers = [("X-Gitlab-Event", "Push Hook"), ("X-Gitlab-Token", "lab")];
    push(all, &headers, &payload.to_string()).await?;

    let payload = json!({"repository": {"clone_url": format!("{web}.git")}}).to_string();
    let signature = sign("tea", &payload);
    let headers = [GITHUB_PUSH, ("X-Gogs-Event", "push"), ("X-Gogs-Signature", &signature)];
    push(all, &headers, &payload).await?;

    let payload = json!({"repository": {"links": {"html": {"href": web}}}}).to_string();
    push(all, &[("X-Event-Key", "repo:push"), ("X-Hook-UUID", "0a-1b")], &payload).await?;

    let links = json!([{"name": "ssh", "href": format!("ssh://git@127.0.0.1:7999/{path}.git")}]);
    let payload = json!({"repository": {"links": {"clone": links}}}).to_string();
    let signature = format!("sha256={}", sign("bucket", &payload));
    push(all, &[("X-Event-Key", "repo:refs_changed"), ("X-Hub-Signature", &signature)], &payload)
        .await
}

#[tokio::test]
async fn a_lone_server_reaches_the_controller_with_one_write_a_push() -> Result<()> {
    let site = Site::start("hook-relay").await?;
    let app = site.deploy("web", &[config_map("web", "first")], json!({})).await?;
    let server = lone_server(&site, "127.0.0.1:0").await?;
    let caller = Caller::of(&server).await?;
    let (log, payload) = (audit()?, github_push(site.repo.url()));
    for _ in 0..2 {
        push((&site, &app, &caller), &[GITHUB_PUSH], &payload).await?;
    }
    let entries = log.by(&server_user(&site))?;
    let writes: Vec<_> = entries.iter().filter(|it| it.is_write()).map(|it| &*it.name).collect();
    assert_eq!(writes, ["bulkhead-push-notices"; 2]);

    let unused = github_push("https://127.0.0.1/nobody/uses-this");
    assert_eq!(caller.post(&[GITHUB_PUSH], &unused)?, caller.post(&[GITHUB_PUSH], &payload)?);
    Ok(())
}

#[tokio::test]
async fn a_secret_takes_effect_at_once_and_for_every_provider() -> Result<()> {
    let site = Site::prepare("hook-secrets").await?;
    let server = lone_server(&site, "127.0.0.1:0").await?;
    let (caller, payload) = (Caller::of(&server).await?, github_push(site.repo.url()));
    let signature = |secret, payload| format!("sha256={}", sign(secret, payload));
    assert_eq!(caller.post(&[GITHUB_PUSH], &payload)?.0, 200);

    put_secret(&site, "argocd-secret", json!({"webhook.github.secret": "hunter2"})).await?;
    let reason = caller.until(401, &[GITHUB_PUSH], &payload).await?;
    assert!(reason.contains("X-Hub-Signature-256") && reason.contains("webhook.github.secret"));
    assert_eq!(caller.post(&[("X-Gogs-Event", "push")], &payload)?.0, 401);
    let signed = [GITHUB_PUSH, ("X-Hub-Signature-256", &signature("hunter2", &payload))];
    assert_eq!(caller.post(&signed, &payload)?.0, 200);
    // What is not signed is not parsed.
    assert_eq!(caller.post(&signed, "{")?.0, 401);
    let broken = [GITHUB_PUSH, ("X-Hub-Signature-256", &signature("hunter2", "{"))];
    assert_eq!(caller.post(&broken, "{")?.0, 400);

    put_secret(&site, "unlabelled", json!({"key": "hunter2"})).await?;
    put_secret(&site, "argocd-secret", json!({"webhook.github.secret": "$unlabelled:key"})).await?;
    caller.until(401, &signed, &payload).await?;
    server.wait_for_log("names no value").await?;
    assert!(!server.logs().contains("hunter2"));
    Ok(())
}

#[tokio::test]
async fn bad_large_and_slow_requests_are_refused_with_the_reason() -> Result<()> {
    let site = Site::prepare("hook-limits").await?;
    site.configure(json!({"webhook.maxPayloadSizeMB": "1"})).await?;
    let server = lone_server(&site, "127.0.0.1:0").await?;
    let caller = Caller::of(&server).await?;
    let head = "POST /api/webhook HTTP/1.1\r\nHost: localhost\r\nX-GitHub-Event: push\r\n";
    let (silent, slow_head) = (caller.begin("")?, caller.begin(head)?);
    let slow_body = caller.begin(&format!("{head}Content-Length: 100\r\n\r\n{{"))?;

    let padded = |length: usize| {
        let payload = github_push(site.repo.url());
        " ".repeat(length - payload.len()) + &payload
    };
    for (headers, payload, status, text) in [
        (GITHUB_PUSH, &*padded(1 << 20), 200, "accepted"),
        (GITHUB_PUSH, &padded((1 << 20) + 1), 413, "webhook.maxPayloadSizeMB"),
        (GITHUB_PUSH, "{}", 400, "no repository URL"),
        (GITHUB_PUSH, "{\n\"a\"", 400, "line 2"),
        (("X-Other", "push"), "{}", 400, "no header names an event"),
        (("X-GitHub-Event", "ping"), "{}", 200, "ignored"),
        (("X-Gitlab-Event", "System Hook"), "{}", 200, "ignored"),
    ] {
        let reply = caller.post(&[headers], payload)?;
        assert!(reply.0 == status && reply.1.contains(text), "{reply:?} lacks {text}");
    }
    assert_eq!(caller.status("/api/webhook")?, 405);

    let rests = tokio::task::spawn_blocking(|| [silent, slow_head, slow_body].map(rest)).await?;
    let [silent, slow_head, slow_body] = rests;
    assert_eq!((&*silent?, &*slow_head?), ("", ""));
    assert!(slow_body?.starts_with("HTTP/1.1 408"));

    let second = lone_server(&site, &caller.address).await?;
    second.wait_for_log("give --server-address a free HOST:PORT").await.map(drop)
}

#[tokio::test]
async fn tls_is_on_by_default_and_follows_its_secrets() -> Result<()> {
    let site = Site::prepare("hook-tls").await?;
    set_parameters(&site, json!({"server.insecure": null, "server.rootpath": "cd/"})).await?;
    let server = lone_server(&site, "127.0.0.1:0").await?;
    let (plain, payload) = (Caller::of(&server).await?, github_push(site.repo.url()));
    let trusting = plain.secure(TlsConfig::builder().disable_verification(true));
    assert_eq!(trusting.post(&[GITHUB_PUSH], &payload)?.0, 200);
    assert_eq!((trusting.status("/cd/healthz")?, trusting.status("/cdhealthz")?), (200, 404));
    assert_eq!(plain.status("/healthz")?, 200);
    assert!(plain.until(400, &[GITHUB_PUSH], &payload).await?.contains("server.insecure"));

    let mut callers = Vec::new();
    for secret in ["argocd-secret", "argocd-server-tls", "argocd-server-tls"] {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let roots = RootCerts::new_with_certs(&[Certificate::from_der(made.cert.der()).to_owned()]);
        let caller = plain.secure(TlsConfig::builder().root_certs(roots));
        assert!(caller.status("/healthz").is_err());
        let chain = format!("\u{feff}{}", made.cert.pem().replace('\n', "\r\n"));
        let pair = json!({"tls.crt": chain, "tls.key": made.signing_key.serialize_pem()});
        put_secret(&site, secret, pair).await?;
        caller.until(200, &[GITHUB_PUSH], &payload).await?;
        callers.push(caller);
    }
    put_secret(&site, "argocd-server-tls", json!({"tls.key": "hunter2"})).await?;
    callers[0].until(200, &[GITHUB_PUSH], &payload).await?;
    assert!(server.wait_for_log("ignoring a certificate").await?.contains("argocd-server-tls"));

    set_parameters(&site, json!({"server.insecure": "true"})).await?;
    plain.until(200, &[GITHUB_PUSH], &payload).await.map(drop)
}
