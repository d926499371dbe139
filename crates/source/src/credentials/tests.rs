use super::*;
use crate::SecretFault;

const SHOP: &str = "https://git.example.com/team/shop.git";

/// `id` is `namespace/name`, and a name that starts with `all` makes a template.
fn secret(id: &str, url: &str, keys: &[(&str, &str)]) -> RepoSecret {
    let (namespace, name) = id.split_once('/').unwrap();
    let data = keys.iter().chain(&[("url", url)]).map(|&(k, v)| (k.into(), v.into())).collect();
    RepoSecret {
        namespace: namespace.into(),
        name: name.into(),
        is_template: name.starts_with("all"),
        data,
    }
}

fn grant(secrets: &[RepoSecret], namespace: &str, url: &str) -> Result<Grant, RepoProblem> {
    let (namespace, url) = (namespace.into(), RepoUrl::parse(url).unwrap());
    let claim = Claim { namespace, project: "team".into(), url, purpose: Purpose::Git };
    Credentials::new("argocd", secrets, Trust::default()).grant(&claim)
}

fn chosen(secrets: &[RepoSecret], namespace: &str, url: &str) -> Option<Arc<str>> {
    grant(secrets, namespace, url).ok()?.secret
}

#[test]
fn the_closest_secret_that_serves_the_app_wins() {
    let password = ("password", "p");
    let mut secrets = vec![
        secret("team/own", SHOP, &[password]),
        secret("team/all", "https://git.example.com", &[password]),
        secret("argocd/scoped", SHOP, &[password, ("project", "team")]),
        secret("argocd/global", "https://GIT.example.com:443/team/shop/", &[password]),
        secret("argocd/all-of-team", "https://git.example.com/team/", &[password]),
        secret("argocd/all", "https://git.example.com", &[password]),
        secret("argocd/foreign", SHOP, &[password, ("project", "other")]),
        secret("argocd/all-foreign", SHOP, &[password, ("project", "other")]),
        secret("other/own", SHOP, &[password]),
    ];
    for _ in 0..6 {
        let found = chosen(&secrets, "team", SHOP).unwrap();
        let first = secrets.remove(0);
        assert_eq!(*found, format!("{}/{}", first.namespace, first.name));
    }
    assert_eq!(chosen(&secrets, "team", SHOP), None);
}

#[test]
fn a_template_ends_at_a_path_boundary() {
    let keys = [("password", "p"), ("sshPrivateKey", "k")];
    for (template, url, is_served) in [
        ("https://git.example.com/team", SHOP, true),
        ("https://git.example.com/te", SHOP, false),
        ("https://git.example.com", "https://git.example.com.other.example/a", false),
        ("https://git.example.com", "https://git.example.com:8443/a", false),
        ("https://git.example.com", "https://git.example.com@other.example/a", false),
        ("https://git.example.com", "http://git.example.com/a", false),
        ("git@git.example.com", "ssh://git@git.example.com/team/shop", true),
        ("ssh://git@git.example.com/team", "git@git.example.com:team/shop.git", true),
    ] {
        let found = chosen(&[secret("argocd/all", template, &keys)], "team", url);
        assert_eq!(found.is_some(), is_served, "{template} for {url}");
    }
}

#[test]
fn only_the_control_namespace_chooses_the_route() {
    let proxy = ("proxy", "http://proxy.example.com:3128");
    let secrets =
        [secret("argocd/shop", SHOP, &[proxy]), secret("team/all", SHOP, &[("password", "p")])];
    let granted = grant(&secrets, "team", SHOP).unwrap();
    assert_eq!(granted.remote.access.route.proxy.as_deref(), Some(proxy.1));
    assert_eq!(granted.secret.as_deref(), Some("team/all"));

    let fault = |keys: &[(&str, &str)]| match grant(&[secret("team/a", SHOP, keys)], "team", SHOP) {
        Err(RepoProblem::Secret { fault, .. }) => Some(fault),
        _ => None,
    };
    for key @ (name, _) in [proxy, ("insecure", "true"), ("insecureOCIForceHttp", "1")] {
        assert_eq!(fault(&[key]), Some(SecretFault::Reserved(name)));
    }
    let ambient = "useAzureWorkloadIdentity";
    assert_eq!(fault(&[(ambient, "true")]), Some(SecretFault::Unsupported(ambient)));
    assert_eq!(fault(&[("insecure", "false"), (ambient, "false")]), None);
    let app = |api| fault(&[("githubAppPrivateKey", "k"), ("githubAppEnterpriseBaseUrl", api)]);
    assert!(app("https://other.example.com/api/v3").is_some());
    assert_eq!(app("https://git.example.com/api/v3"), None);
}

#[test]
fn values_as_editors_save_them_mean_the_same() {
    let remote = |url: &str, password, key| {
        let keys = [("password", password), ("sshPrivateKey", key)];
        grant(&[secret("argocd/a", url, &keys)], "team", SHOP).unwrap().remote
    };
    let saved = remote(&format!("{SHOP}\n"), "\u{feff}p\r\n", "\u{feff}a\r\nb");
    assert!(saved == remote(SHOP, "p", "a\nb\n"));
}

#[test]
fn a_name_is_looked_up_only_among_the_secrets_that_serve_the_app() {
    let secrets = [secret("other/a", SHOP, &[("name", "shop")])];
    let credentials = Credentials::new("argocd", &secrets, Trust::default());
    assert_eq!(credentials.named("other", "team", "shop").unwrap().to_string(), SHOP);
    assert_eq!(credentials.named("team", "team", "shop"), None);
}
