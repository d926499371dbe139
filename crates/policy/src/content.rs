//! The part of the gate that looks inside a manifest.

use bulkhead_api::names::{ARGO_GROUP, DEFAULT_PROJECT, annotation};
use bulkhead_api::{Catalog, GroupKind, ObjectKey};
use serde_json::Value;

use crate::grants::{self, PolicyRule, role_rules};
use crate::kinds::Names;
use crate::rbac::RBAC_GROUP;
use crate::{Admitted, Refusal, Tenancy};

/// What [`Admitted::permits_content`] needs to know beyond the manifest.
#[derive(Clone, Copy)]
pub struct ContentContext<'a> {
    /// The projects that a child Application could name.
    pub tenancy: &'a Tenancy,
    /// The kinds of the destination cluster.
    pub catalog: &'a Catalog,
    /// The rules of a [`referenced_role`], as [`role_rules`] reads them, or `None` if it is neither
    /// in the cluster nor among the app's manifests. Where it is both, give the rules of both: the
    /// binding can be written while the role's own write is skipped or fails.
    pub role: &'a dyn Fn(&ObjectKey) -> Option<Vec<PolicyRule>>,
}

/// The role whose rules decide whether a manifest is permitted, if it is a RoleBinding.
pub fn referenced_role(key: &ObjectKey, manifest: &Value) -> Option<ObjectKey> {
    if !key.kind.is(RBAC_GROUP, "RoleBinding") {
        return None;
    }
    let (kind, name) =
        (manifest["roleRef"]["kind"].as_str()?, manifest["roleRef"]["name"].as_str()?);
    let namespace = match kind {
        "Role" => &key.namespace,
        "ClusterRole" => "",
        _ => return None,
    };
    Some(ObjectKey::new(RBAC_GROUP, kind, namespace, name))
}

impl Admitted {
    /// Whether the app may write this manifest: [`permits`](Self::permits), and then what a role
    /// or binding grants and which project a child Application names.
    pub fn permits_content(
        &self,
        key: &ObjectKey,
        manifest: &Value,
        context: &ContentContext,
    ) -> Result<(), Refusal> {
        self.permits(key)?;
        match (&*key.kind.group, &*key.kind.kind) {
            (RBAC_GROUP, "Role" | "ClusterRole" | "RoleBinding") if self.limits_roles() => {
                self.check_grants(key, manifest, context)
            }
            (ARGO_GROUP, "Application") => self.check_child(key, &manifest["spec"], context),
            (ARGO_GROUP, "ApplicationSet") => self.check_set(key, &manifest["spec"], context),
            _ => Ok(()),
        }
    }

    /// Whether what roles grant is checked at all. If not, no [`referenced_role`] is looked up.
    pub fn limits_roles(&self) -> bool {
        let bindings = GroupKind::new(RBAC_GROUP, "ClusterRoleBinding");
        self.project().cluster_kinds.names(&bindings) == Names::None
            && !self.project().opts_into(annotation::ALLOW_ROLE_ESCALATION)
    }

    fn check_grants(
        &self,
        key: &ObjectKey,
        manifest: &Value,
        context: &ContentContext,
    ) -> Result<(), Refusal> {
        let boxed = || Box::new(key.clone());
        let unreadable = |field| Refusal::Unreadable { key: boxed(), field };
        let refuse =
            |grant| Refusal::Grant { project: self.project().name().into(), key: boxed(), grant };
        let rules = if key.kind.kind == "RoleBinding" {
            let role = referenced_role(key, manifest).ok_or_else(|| unreadable("roleRef"))?;
            (context.role)(&role)
                .ok_or_else(|| Refusal::UnknownRole { key: boxed(), role: Box::new(role) })?
        } else if manifest["aggregationRule"].is_null() {
            role_rules(manifest).ok_or_else(|| unreadable("rules"))?
        } else {
            return Err(refuse("whatever its aggregationRule gathers".into()));
        };
        let excess = grants::excess(self, &key.namespace, &rules, context.catalog);
        excess.map_or(Ok(()), |grant| Err(refuse(grant)))
    }

    fn check_child(
        &self,
        key: &ObjectKey,
        spec: &Value,
        context: &ContentContext,
    ) -> Result<(), Refusal> {
        let name = spec["project"].as_str().filter(|name| !name.is_empty());
        let name = name.unwrap_or(DEFAULT_PROJECT);
        let namespace = &self.app().namespace;
        let is_open = context.tenancy.project(name).is_some_and(|it| it.is_open_to(namespace));
        if is_open || self.in_control_namespace() {
            return Ok(());
        }
        let (key, namespace) = (Box::new(key.clone()), namespace.clone());
        Err(Refusal::ChildProject { key, project: name.into(), namespace })
    }

    /// A set's apps take their project from its template, unless a generator has its own.
    fn check_set(
        &self,
        key: &ObjectKey,
        spec: &Value,
        context: &ContentContext,
    ) -> Result<(), Refusal> {
        self.check_child(key, &spec["template"]["spec"], context)?;
        let mut pending = vec![&spec["generators"]];
        while let Some(value) = pending.pop() {
            let own = &value["template"]["spec"];
            if own["project"].as_str().is_some_and(|name| !name.is_empty()) {
                self.check_child(key, own, context)?;
            }
            pending.extend(value.as_array().into_iter().flatten());
            pending.extend(value.as_object().into_iter().flat_map(|fields| fields.values()));
        }
        Ok(())
    }
}
