//! Who an app writes as.

use bulkhead_api::DestinationServiceAccount;
use bulkhead_glob::Glob;
use sha2::{Digest, Sha256};

use crate::namespaces::is_namespace_name;

/// Starts the ServiceAccount names of project identities, and the names of their RBAC objects.
pub(crate) const RESERVED_PREFIX: &str = "bulkhead-project";

const MAX_NAME_BYTES: usize = 253;

/// The ServiceAccount that is impersonated for an app.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    user: String,
    is_compiled: bool,
}

impl Identity {
    pub(crate) fn of_project(control_namespace: &str, project: &str) -> Self {
        Self { is_compiled: true, ..Self::of_account(control_namespace, &account_name(project)) }
    }

    fn of_account(namespace: &str, name: &str) -> Self {
        Self { user: format!("system:serviceaccount:{namespace}:{name}"), is_compiled: false }
    }

    /// The user name to impersonate.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// Whether this is the project identity, whose RBAC the operator compiles.
    pub fn is_compiled(&self) -> bool {
        self.is_compiled
    }
}

/// The ServiceAccount name of a project's identity. No such account needs to exist.
pub(crate) fn account_name(project: &str) -> String {
    let name = format!("{RESERVED_PREFIX}-{project}");
    if name.len() <= MAX_NAME_BYTES {
        return name;
    }
    // The dot keeps these apart from the names above.
    let digest = format!("{:x}", Sha256::digest(project));
    format!("{RESERVED_PREFIX}.{}", &digest[..40])
}

/// The identity of the first entry that matches a destination, or what is wrong with the list.
pub(crate) fn listed_account(
    entries: &[DestinationServiceAccount],
    server: &str,
    namespace: &str,
    app_namespace: &str,
) -> Result<Option<Identity>, String> {
    for entry in entries {
        let [servers, namespaces] = patterns(entry)?;
        if servers.matches(server) && namespaces.matches(namespace) {
            let (own_namespace, name) = account(entry)?;
            let fallback = if namespace.is_empty() { app_namespace } else { namespace };
            return Ok(Some(Identity::of_account(own_namespace.unwrap_or(fallback), name)));
        }
    }
    Ok(None)
}

pub(crate) fn patterns(entry: &DestinationServiceAccount) -> Result<[Glob; 2], String> {
    let read = |text: &str| {
        if text.starts_with('!') {
            return Err(format!("{text:?} may not use `!`; put the narrower entry first"));
        }
        Glob::new(text).map_err(|error| format!("{text:?} cannot be read: {error}"))
    };
    Ok([read(&entry.server)?, read(&entry.namespace)?])
}

/// The namespace, if it is given, and the name of an entry's account.
pub(crate) fn account(entry: &DestinationServiceAccount) -> Result<(Option<&str>, &str), String> {
    let text = entry.default_service_account.trim();
    let (namespace, name) = text.split_once(':').map_or((None, text), |(a, b)| (Some(a), b));
    if namespace.is_none_or(is_namespace_name) && name.split('.').all(is_namespace_name) {
        Ok((namespace, name))
    } else {
        Err(format!("{text:?} is not a ServiceAccount; write NAME or NAMESPACE:NAME"))
    }
}
