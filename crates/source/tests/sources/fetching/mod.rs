//! Private repositories, charts, artifacts and signatures, from real servers.

mod artifacts;
mod charts;
mod https;
mod revisions;
mod signatures;
mod ssh;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use bulkhead_api::Settings;
use bulkhead_policy::{Admitted, ClusterRef, Tenancy};
use bulkhead_sandbox::{HttpsServer, Suite};
use bulkhead_source::{
    Credentials, FetchError, Rendered, RepoProblem, RepoSecret, SourceError, Trust,
};
use serde_json::{Value, from_value, json};

use crate::Fixture;

/// `ci:hunter2`.
const LOGIN: &str = "Basic Y2k6aHVudGVyMg==";
const PASSWORD: [(&str, &str); 2] = [("username", "ci"), ("password", "hunter2")];

impl Fixture {
    fn grant(&self, secrets: &[RepoSecret], trust: &Trust) {
        self.sources.set_credentials(Credentials::new("argocd", secrets, trust.clone()));
    }

    fn use_programs_of(&self, suite: Suite) {
        let (suite, path) = (suite.folder().unwrap(), std::env::var("PATH").unwrap());
        self.configure("bulkhead.git.searchPath", &format!("{}/bin:{path}", suite.display()));
    }

    /// The names of the objects that `app` renders to.
    async fn names_of(&self, app: &Admitted) -> Result<Vec<String>, FetchError> {
        match self.render(app).await {
            Ok(rendered) => Ok(names(&rendered)),
            Err(error) => {
                assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
                let SourceError::Fetch { cause, .. } = error else { panic!("{error}") };
                Err(cause)
            }
        }
    }

    fn assert_cache_lacks(&self, secret: &str) {
        for entry in walkdir::WalkDir::new(self.cache.path()).into_iter().flatten() {
            let content = std::fs::read(entry.path()).unwrap_or_default();
            assert!(!String::from_utf8_lossy(&content).contains(secret), "{entry:?}");
        }
    }
}

fn names(rendered: &Arc<Rendered>) -> Vec<String> {
    let name = |json| serde_json::from_slice::<Value>(json).unwrap()["metadata"]["name"].clone();
    rendered.manifests.iter().map(|it| from_value(name(&it.json)).unwrap()).collect()
}

fn only(name: &str) -> Result<Vec<String>, FetchError> {
    Ok(vec![name.to_owned()])
}

fn problem(problem: RepoProblem) -> Result<Vec<String>, FetchError> {
    Err(problem.into())
}

/// The `repo-creds` Secret `NAMESPACE/login`.
fn secret(namespace: &str, url: &str, keys: &[(&str, &str)]) -> RepoSecret {
    let data = keys.iter().chain(&[("url", url)]).map(|&(k, v)| (k.into(), v.into())).collect();
    RepoSecret { namespace: namespace.into(), name: "login".into(), is_template: true, data }
}

fn trusting(servers: &[&HttpsServer]) -> Trust {
    let pem = servers.iter().map(|server| server.authority()).collect();
    Trust { authorities: [("127.0.0.1".into(), pem)].into(), ..Trust::default() }
}

fn url_of(server: &HttpsServer) -> String {
    format!("https://{}", server.address())
}

/// Answers 401, with `challenge`, unless a request has this `Authorization`.
fn guarded(router: Router, authorization: &'static str, challenge: &str) -> Router {
    let refusal = (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge.to_owned())]);
    router.layer(from_fn(move |request: Request, next: Next| {
        let refusal = refusal.clone();
        async move {
            match request.headers().get("authorization") {
                Some(given) if given == authorization => next.run(request).await,
                _ => refusal.into_response(),
            }
        }
    }))
}

fn app_in(namespace: &str, source: Value) -> Admitted {
    app_under(json!({}), namespace, source)
}

/// An app in a project that allows everything, but for what `rules` say.
fn app_under(mut rules: Value, namespace: &str, source: Value) -> Admitted {
    let destination = json!({"name": "in-cluster", "namespace": "team"});
    rules.as_object_mut().unwrap().entry("sourceRepos").or_insert(json!(["*"]));
    (rules["sourceNamespaces"], rules["destinations"]) = (json!(["*"]), json!([destination]));
    let project = json!({"metadata": {"namespace": "argocd", "name": "all"}, "spec": rules});
    let app = json!({
        "metadata": {"namespace": namespace, "name": "shop"},
        "spec": {"project": "all", "source": source, "destination": destination},
    });
    let settings = Settings::new("argocd", &[("application.namespaces", "*")]);
    let tenancy = Tenancy::new(&settings, &[from_value(project).unwrap()], None);
    tenancy.admit(&from_value(app).unwrap(), &Default::default(), &[ClusterRef::local()]).unwrap()
}
