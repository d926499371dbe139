//! `CreateNamespace=true` and `managedNamespaceMetadata`.

use bulkhead_api::ObjectKey;
use bulkhead_plan::compare::Finding;
use bulkhead_plan::{Desired, DesiredObject, Item, Options, Owner, State};

use crate::pass::Pass;

impl Pass<'_> {
    /// The namespace that `CreateNamespace=true` asks for, unless a manifest declares it.
    pub(super) fn namespace_to_create(
        &self,
        desired: &Desired,
        options: Options,
    ) -> Option<DesiredObject> {
        let name = self.objects.admitted().namespace();
        let metadata = self.app.spec.namespace_metadata();
        let is_needed =
            metadata.is_some() || !self.objects.shared.world.current().has_namespace(name);
        (options.create_namespace()
            && is_needed
            && !name.is_empty()
            && desired.get(&ObjectKey::of_namespace(name)).is_none())
        .then(|| DesiredObject::namespace(name, metadata, self.objects.tracking()))
    }

    /// The work that `namespace` needs, if any.
    pub(super) async fn namespace_item<'n>(
        &self,
        namespace: &'n DesiredObject,
    ) -> Option<Item<'n>> {
        let (objects, key) = (&self.objects, &namespace.key);
        let item = |live, state| Some(Item::declared(namespace, live, state));
        if let Err(refusal) = objects.admitted().permits(key) {
            return item(None, State::Denied(refusal.to_string()));
        }
        let is_known =
            objects.shared.world.current().has_namespace(&key.name) || objects.live(key).is_some();
        let fetched = if is_known { objects.fetch(key, "").await } else { Ok(None) };
        let has_metadata = self.app.spec.namespace_metadata().is_some();
        match fetched.map(|fetched| fetched.map(|fetched| fetched.live)) {
            Err(failure) => item(None, State::Unknown(failure.to_string())),
            Ok(None) => item(None, State::Missing),
            Ok(Some(_)) if !has_metadata => None,
            Ok(Some(live)) if live.owner == Owner::Nobody || objects.owns(&live) => {
                item(Some(live), State::Found(Finding::Refused))
            }
            Ok(Some(_)) => item(
                None,
                State::Taken(
                    "another application manages it; remove managedNamespaceMetadata".into(),
                ),
            ),
        }
    }
}
