//! Who keeps an object that several apps have a claim to.

use std::time::Duration;

use bulkhead_api::{AppId, ObjectKey};
use bulkhead_plan::{Live, Owner};

use super::Objects;
use crate::directory::{Known, Standing};

/// How long an app waits for others to see a commit before it acts on what they declared.
const PATIENCE: Duration = Duration::from_secs(30);

/// Whether an app may write a live object.
pub(crate) enum Claim {
    /// It is the app's, or free to take.
    Open,
    /// It is another's, for this reason.
    Taken(String),
}

impl Objects {
    pub fn claim(&self, key: &ObjectKey, live: &Live) -> Claim {
        let owner = match &live.owner {
            Owner::App(owner) if owner != self.app() => owner,
            Owner::Foreign => return Claim::Taken(
                "an application of another installation manages it; remove it from one of the two"
                    .into(),
            ),
            _ => return Claim::Open,
        };
        let Some(known) = self.shared.directory.follow(self.app(), owner) else {
            return Claim::Open;
        };
        let has_let_go = |standing: &&std::sync::Arc<Standing>| {
            standing.desired.as_ref().is_some_and(|desired| desired.get(key).is_none())
        };
        match known.standing().filter(has_let_go) {
            Some(standing) if standing.project() == self.standing.project() => Claim::Open,
            Some(_) => Claim::Taken(format!(
                "the application {owner} of another project still owns it; prune it there first"
            )),
            None => Claim::Taken(format!(
                "the application {owner} manages it, and the first owner keeps an object; remove it from one of the two"
            )),
        }
    }

    /// An app that may yet turn out to declare what this one does not, or the reverse: one of the
    /// same project, or of any, that has not seen the same commit.
    pub fn straggler(&self, of_any_project: bool) -> Option<AppId> {
        if self.standing.examined_at.elapsed() > PATIENCE {
            return None;
        }
        let counts = |project: &str| of_any_project || project == self.standing.project();
        let (directory, own) = (&self.shared.directory, &*self.standing);
        let trailing = directory.find(|id, known| {
            let trails = match known {
                Known::Unexamined(project) => counts(project),
                Known::Admitted(other) => {
                    other.trails(own) && (counts(other.project()) || is_parent(other))
                }
                Known::Outside => false,
            };
            (trails && id != self.app()).then(|| id.clone())
        });
        // The same commit may have a parent make the app that an object moves to.
        let is_involved = |other: &Standing| {
            other.admitted.app() != self.app() && is_parent(other) && other.changed_with(own)
        };
        let is_unborn = |key: &ObjectKey| {
            key.kind.is_application()
                && directory
                    .get(&AppId { namespace: key.namespace.clone(), name: key.name.clone() })
                    .is_none()
        };
        trailing.or_else(|| {
            let mut parents = directory.standings(is_involved).into_iter();
            parents
                .find(|parent| !parent.is_synced || parent.declares_any(is_unborn))
                .map(|parent| parent.admitted.app().clone())
        })
    }

    /// An app of the same project that this app's last commit broke. What that commit took from
    /// this app, it may have given to that one.
    pub fn broken_sibling(&self) -> Option<AppId> {
        let is_it = |other: &Standing| {
            other.is_broken
                && other.project() == self.standing.project()
                && other.changed_with(&self.standing)
        };
        let sibling = self
            .shared
            .directory
            .standings(|other| other.admitted.app() != self.app() && is_it(other))
            .pop()?;
        self.shared.directory.follow(self.app(), sibling.admitted.app());
        Some(sibling.admitted.app().clone())
    }

    /// Like [`Self::straggler`], after giving the others the moment that they usually need.
    pub async fn await_stragglers(&self, of_any_project: bool) -> Option<AppId> {
        for milliseconds in [1, 2, 5, 10, 20, 50, 100, 200] {
            self.straggler(of_any_project)?;
            tokio::time::sleep(Duration::from_millis(milliseconds)).await;
        }
        self.straggler(of_any_project)
    }
}

fn is_parent(app: &Standing) -> bool {
    app.declares_any(|key| key.kind.is_application())
}
