//! Lets go of an object: deletes it, unless others still need it.

use bulkhead_api::{GroupKind, ObjectKey};
use bulkhead_cluster::Scope;
use bulkhead_plan::{Guard, Live, Options, Owner, Propagation};
use serde_json::Value;

use super::{Failure, Objects};
use crate::directory::Known;

/// What became of an object that its app let go of.
pub(crate) enum Removal {
    Deleted,
    /// It stays and is no longer the app's. The text says why.
    Left(String),
    /// It is too early to tell.
    Waiting(String),
}

impl Objects {
    /// `options` are those of the app.
    pub async fn remove(
        &self,
        key: &ObjectKey,
        live: &Live,
        propagation: Propagation,
        options: Options,
    ) -> Result<Removal, Failure> {
        let is_foundation = key.kind.is_foundation();
        let mut heirs = self.shared.directory.declarers(key);
        heirs.retain(|heir| {
            heir.admitted.app() != self.app()
                && (is_foundation || heir.project() == self.standing.project())
        });
        let (marks, why) = if let Some(heir) = heirs.first().map(|heir| &heir.admitted) {
            let to = if heir.project().name() == self.standing.project() {
                heir.app().to_string()
            } else {
                "another application".into()
            };
            (
                self.tracking().marks(heir.app(), key, heir.namespace()),
                format!("passed to {to}, which declares it"),
            )
        } else {
            let need = match key {
                _ if key.kind.is_namespace() => self.need_for_namespace(&key.name, options),
                _ if key.kind.is_crd() => self.need_for_crd(&key.name, options).await?,
                _ => Need::None,
            };
            match need {
                Need::None => {
                    return self.delete(key, live, propagation).await.map(|()| Removal::Deleted);
                }
                Need::Passing => {
                    return Ok(Removal::Waiting(format!(
                        "waiting for other applications to leave {key}"
                    )));
                }
                Need::Lasting(why) => (
                    self.tracking().no_marks(),
                    format!("left in place and no longer tracked, since {why}"),
                ),
            }
        };
        self.amend(key, &self.refetch(key, "", live).await?, marks).await?;
        Ok(Removal::Left(why))
    }

    fn need_for_namespace(&self, name: &str, options: Options) -> Need {
        if name == self.admitted().control_namespace() {
            return Need::Lasting("it is the control namespace");
        }
        let why = self.shared.directory.find(|id, known| {
            if id.namespace == name {
                return Some("it holds Applications");
            }
            let user = known.standing().filter(|standing| !standing.is_leaving)?;
            let is_destination = user.admitted.namespace() == name
                && (id != self.app() || options.create_namespace());
            (is_destination || user.declares_any(|key| key.namespace == name))
                .then_some("an application deploys into it")
        });
        let inside = self.world.live.in_namespace(name);
        let needs = inside
            .iter()
            .filter(|live| live.owner != Owner::Nobody)
            .map(|live| self.need_of(live, options));
        needs.chain(why.map(Need::Lasting)).max().unwrap_or(Need::None)
    }

    async fn need_for_crd(&self, name: &str, options: Options) -> Result<Need, Failure> {
        let is_defined =
            |kind: &GroupKind, plural: &str| name.split_once('.') == Some((plural, &kind.group));
        let Some((kind, info)) =
            self.world.catalog.kinds.iter().find(|(kind, info)| is_defined(kind, &info.plural))
        else {
            return Ok(Need::None);
        };
        let user = self
            .shared
            .directory
            .find(|_, known| known.standing()?.declares_any(|key| key.kind == *kind).then_some(()));
        if user.is_some() {
            return Ok(Need::Lasting("an application uses its kind"));
        }
        // Listed under the controller's name, since it must find everyone's. Nothing of it is shown.
        let mut need = Need::None;
        let instances = Scope::all(crate::live::preferred(kind, info)).metadata_only();
        let listed = instances.list(&self.shared.client, |raw| {
            let object: Value = raw.decode().unwrap_or_default();
            let key =
                ObjectKey { kind: kind.clone(), namespace: raw.id.namespace, name: raw.id.name };
            need = need.max(self.need_of(&Live::new(&key, object, self.tracking(), None), options));
        });
        listed.await.map_err(|error| {
            Failure::of(&error, &ObjectKey::new(&kind.group, &kind.kind, "", ""), &[])
        })?;
        Ok(need)
    }

    /// What an object that would go with a Namespace or a CRD asks of it.
    fn need_of(&self, live: &Live, options: Options) -> Need {
        let options = live.directives.options.or(options);
        let guard = if self.standing.is_leaving { options.delete() } else { options.prune() };
        let is_leaving =
            |known: Known| known.standing().is_some_and(|standing| standing.is_leaving);
        match &live.owner {
            _ if live.terminating => Need::None,
            _ if guard != Guard::Allow => {
                Need::Lasting("an object that must be kept would go with it")
            }
            _ if self.owns(live) => Need::None,
            Owner::App(owner)
                if self.shared.directory.follow(self.app(), owner).is_some_and(is_leaving) =>
            {
                Need::Passing
            }
            _ => Need::Lasting("objects of others would go with it"),
        }
    }
}

/// Whether a Namespace or a CRD is still needed, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    None,
    /// Only by apps that are being deleted.
    Passing,
    Lasting(&'static str),
}
