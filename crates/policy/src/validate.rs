//! The faults of a project that do not arise from reading its patterns.

use std::collections::HashSet;
use std::hash::Hash;

use bulkhead_api::{ProjectRole, ProjectSpec};

use crate::fault::Faults;
use crate::{identity, windows};

const MAX_WINDOW_DESCRIPTION_BYTES: usize = 255;
const RESOURCES: [&str; 6] =
    ["applications", "applicationsets", "repositories", "clusters", "logs", "exec"];
const ACTIONS: [&str; 8] =
    ["get", "create", "update", "delete", "sync", "override", "rollback", "*"];

/// Checks a project as it was written, before global projects add to it.
pub(crate) fn validate(project: &str, spec: &ProjectSpec, faults: &mut Faults) {
    let destinations = spec.destinations.iter().map(|destination| {
        let cluster =
            if destination.server.is_empty() { &destination.name } else { &destination.server };
        format!("{cluster} {}", destination.namespace)
    });
    repeats("destinations", "duplicate-destination", destinations, faults);
    repeats("sourceNamespaces", "duplicate-source-namespace", &spec.source_namespaces, faults);
    repeats("sourceRepos", "duplicate-source", &spec.source_repos, faults);
    repeats("roles", "duplicate-role", spec.roles.iter().map(|role| &role.name), faults);
    spec.roles.iter().for_each(|role| validate_role(project, role, faults));
    validate_windows(spec, faults);
    validate_accounts(spec, faults);
}

fn repeats<T: AsRef<str> + Eq + Hash>(
    field: &str,
    code: &'static str,
    entries: impl IntoIterator<Item = T>,
    faults: &mut Faults,
) {
    let mut seen = HashSet::new();
    for again in entries.into_iter().filter_map(|entry| seen.replace(entry)) {
        faults.invalid(code, format!("{field}: {:?} is listed twice; remove one", again.as_ref()));
    }
}

fn validate_windows(spec: &ProjectSpec, faults: &mut Faults) {
    let mut seen = HashSet::new();
    for window in &spec.sync_windows {
        let name = windows::describe(window);
        let mut report = |code, text| faults.invalid(code, format!("syncWindows ({name}): {text}"));
        let lists = [&window.applications, &window.namespaces, &window.clusters];
        if !seen.insert((name.clone(), lists, window.and_operator)) {
            report("duplicate-window", "it is listed twice; remove one");
        }
        if window.description.len() > MAX_WINDOW_DESCRIPTION_BYTES {
            report("long-window-description", "shorten the description to 255 bytes");
        }
        if lists.iter().all(|list| list.is_empty()) {
            report("window-without-target", "list applications, namespaces or clusters for it");
        }
    }
}

fn validate_accounts(spec: &ProjectSpec, faults: &mut Faults) {
    let field = "destinationServiceAccounts";
    let entries = &spec.destination_service_accounts;
    for entry in entries {
        let has_bang = entry.server.contains('!') || entry.namespace.contains('!');
        let bang = has_bang.then(|| "a server or namespace may not hold `!`".to_owned());
        if let Some(error) = identity::patterns(entry).err().or(bang) {
            faults.invalid("bad-service-account-pattern", format!("{field}: {error}"));
        }
        if let Err(error) = identity::account(entry) {
            faults.invalid("bad-service-account-name", format!("{field}: {error}"));
        }
    }
    let keys = entries.iter().map(|entry| format!("{} {}", entry.server, entry.namespace));
    repeats(field, "duplicate-service-account", keys, faults);
}

fn validate_role(project: &str, role: &ProjectRole, faults: &mut Faults) {
    let field = format!("roles ({:?})", role.name);
    let is_edge = |c: char| c.is_ascii_alphanumeric();
    let name = &role.name;
    if !(name.starts_with(is_edge) && name.ends_with(is_edge) && is_word(name, "_-")) {
        let advice = "name it with letters and digits, and `-` or `_` between them";
        faults.invalid("bad-role-name", format!("{field}: {advice}"));
    }
    repeats(&field, "duplicate-policy", &role.policies, faults);
    for policy in &role.policies {
        if let Some((code, advice)) = policy_fault(project, name, policy) {
            faults.invalid(code, format!("{field}: in the policy {policy:?}, {advice}"));
        }
    }
    repeats(&field, "duplicate-group", &role.groups, faults);
    for group in role.groups.iter().filter(|group| !is_group_name(group)) {
        let advice = "trim it, keep it on one line, and put it in double quotes if it has a comma";
        faults.invalid("bad-group-name", format!("{field}: {group:?} is no group name; {advice}"));
    }
}

fn policy_fault(project: &str, role: &str, policy: &str) -> Option<(&'static str, String)> {
    let parts: Vec<_> = policy.split(',').map(|part| part.trim_matches(' ')).collect();
    let ["p", subject, resource, action, object, effect] = parts[..] else {
        let advice = "write `p, SUBJECT, RESOURCE, ACTION, OBJECT, EFFECT`";
        return Some(("bad-policy-form", advice.into()));
    };
    let own_subject = format!("proj:{project}:{role}");
    let is_action = ACTIONS.contains(&action)
        || matches!(action.split_once('/'), Some(("action" | "update" | "delete", _)));
    let is_object = object.split_once('/').is_some_and(|(first, rest)| {
        first == project && rest.splitn(2, '/').all(|part| is_word(part, "*_-."))
    });
    let (code, what, wanted) = if subject != own_subject {
        ("bad-policy-subject", "subject", own_subject)
    } else if !RESOURCES.contains(&resource) {
        ("bad-policy-resource", "resource", format!("one of {}", RESOURCES.join(", ")))
    } else if !is_action {
        let wanted = format!("one of {}, action/…, update/…, delete/…", ACTIONS.join(", "));
        ("bad-policy-action", "action", wanted)
    } else if !is_object {
        ("bad-policy-object", "object", format!("{project}/NAME or {project}/NAMESPACE/NAME"))
    } else if !matches!(effect, "allow" | "deny") {
        ("bad-policy-effect", "effect", "allow or deny".into())
    } else {
        return None;
    };
    Some((code, format!("the {what} must be {wanted}")))
}

fn is_word(text: &str, marks: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

fn is_group_name(group: &str) -> bool {
    let quoted = group.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let name = quoted.unwrap_or(group);
    group == group.trim()
        && !name.is_empty()
        && !name.contains(['"', '\n', '\r', '\t'])
        && (quoted.is_some() || !name.contains(','))
}
