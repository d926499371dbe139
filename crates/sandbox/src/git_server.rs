//! Serves Git repositories over smart HTTP, through `git http-backend`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result, ensure};
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::request::Parts;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

use crate::runtime::{self, Task};
use crate::{Repo, Scratch, repo};

/// How a repository misbehaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Requests get no answer until the fault is changed or lifted.
    Stall,
    /// Requests get this HTTP status.
    Status(u16),
}

/// What the server and a repository's handles both know.
#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) fault: watch::Sender<Option<Fault>>,
    pub(crate) requests: AtomicUsize,
}

struct Hosting {
    root: PathBuf,
    /// By the start of their URL paths, such as `/team/shop.git/`.
    repos: Mutex<HashMap<String, Arc<Traffic>>>,
}

/// A read-only Git server on a loopback port. It runs while it or one of its repositories is held.
#[derive(Clone)]
pub struct GitServer {
    url: String,
    hosting: Arc<Hosting>,
    _running: Arc<(Task<std::io::Result<()>>, Scratch)>,
}

impl GitServer {
    /// The one server of this process, started by the first call.
    ///
    /// # Panics
    /// If it cannot start.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Result<GitServer>> = LazyLock::new(GitServer::start);
        SHARED.as_ref().unwrap_or_else(|error| panic!("the Git server did not start: {error:#}"))
    }

    /// Starts a server with no repositories.
    pub fn start() -> Result<Self> {
        let folder = Scratch::new()?;
        let hosting = Arc::new(Hosting { root: folder.path().into(), repos: Mutex::default() });
        let listener = runtime::block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
        let url = format!("http://{}", listener.local_addr()?);
        let router = axum::Router::new().fallback(answer).with_state(hosting.clone());
        let task = runtime::spawn(axum::serve(listener, router).into_future());
        Ok(Self { url, hosting, _running: Arc::new((task, folder)) })
    }

    /// `http://127.0.0.1:PORT`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Makes an empty repository at `URL/NAME.git`, on the branch `main`. `name` may have slashes.
    pub fn repo(&self, name: &str) -> Result<Repo> {
        let traffic = Arc::<Traffic>::default();
        {
            let (mut repos, prefix) = (self.hosting.repos.lock(), format!("/{name}.git/"));
            ensure!(!repos.contains_key(&prefix), "there is already a repository named {name}");
            repos.insert(prefix, traffic.clone());
        }
        let folder = self.hosting.root.join(format!("{name}.git"));
        Repo::init(self.clone(), format!("{}/{name}.git", self.url), folder, traffic)
    }
}

async fn answer(State(hosting): State<Arc<Hosting>>, request: Parts, body: Bytes) -> Response {
    // Like the public hosts, this one serves a repository with and without `.git`.
    let path = request.uri.path();
    let found = hosting.repos.lock().iter().find_map(|(prefix, traffic)| {
        let short = format!("{}/", prefix.trim_end_matches(".git/"));
        let rest = path.strip_prefix(prefix).or_else(|| path.strip_prefix(&short))?;
        let served = matches!(rest, "info/refs" | "git-upload-pack");
        served.then(|| (format!("{prefix}{rest}"), traffic.clone()))
    });
    let Some((path, traffic)) = found else { return StatusCode::NOT_FOUND.into_response() };

    traffic.requests.fetch_add(1, Ordering::Relaxed);
    let mut faults = traffic.fault.subscribe();
    let fault = faults.wait_for(|fault| *fault != Some(Fault::Stall)).await.ok().and_then(|f| *f);
    if let Some(Fault::Status(code)) = fault {
        return StatusCode::from_u16(code).unwrap_or(StatusCode::BAD_GATEWAY).into_response();
    }
    let response = backend(&hosting.root, &path, &request, &body).await;
    response.unwrap_or_else(|e| (StatusCode::BAD_GATEWAY, format!("{e:#}")).into_response())
}

async fn backend(root: &Path, path: &str, request: &Parts, body: &[u8]) -> Result<Response> {
    let mut git = tokio::process::Command::from(repo::git_in(root));
    git.arg("http-backend")
        .env("GIT_PROJECT_ROOT", root)
        .env("GIT_HTTP_EXPORT_ALL", "1")
        .env("PATH_INFO", path)
        .env("REQUEST_METHOD", request.method.as_str())
        .env("QUERY_STRING", request.uri.query().unwrap_or_default());
    for (header, variable) in [
        ("content-type", "CONTENT_TYPE"),
        ("content-encoding", "HTTP_CONTENT_ENCODING"),
        ("git-protocol", "GIT_PROTOCOL"),
    ] {
        if let Some(value) = request.headers.get(header) {
            git.env(variable, value.to_str()?);
        }
    }
    git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
    let mut child = git.spawn().context("cannot start git")?;
    let mut input = child.stdin.take().context("git has no input")?;
    // A refusal leaves the input unread, and is in the output.
    let feed = async move { input.write_all(body).await };
    let (_, output) = tokio::join!(feed, child.wait_with_output());
    from_cgi(output?.stdout.into())
}

fn from_cgi(output: Bytes) -> Result<Response> {
    let end = output.windows(4).position(|w| w == b"\r\n\r\n").context("git gave no answer")?;
    let mut response = Response::builder();
    for (name, value) in str::from_utf8(&output[..end])?.lines().filter_map(|l| l.split_once(": "))
    {
        response = match name {
            "Status" => response.status(value.split(' ').next().unwrap_or_default()),
            _ => response.header(name, value),
        };
    }
    Ok(response.body(Body::from(output.slice(end + 4..)))?)
}
