//! Sends one manifest, for real or as a dry run.

use std::time::Instant;

use bulkhead_api::ObjectKey;
use bulkhead_api::names::FIELD_MANAGER;
use bulkhead_cluster::{ApiError, Request, Resource};
use bulkhead_plan::compare::{Finding, Verdict};
use bulkhead_plan::{Desired, DesiredObject, Fingerprint, Options, ownership};
use bulkhead_policy::{ContentContext, referenced_role, role_rules};
use serde_json::Value;

use super::{Failure, Fetched, Objects};

/// The `resourceVersion` for an object that is believed absent. The API server creates the
/// object, or answers 409 if someone else did.
const ABSENT: &str = "1";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// A dry run of server-side apply, whatever the options say.
    Compare,
    /// A dry run of the write.
    Check,
    Commit,
}

/// A manifest on its way to the API server.
pub(crate) struct Write<'a> {
    pub key: &'a ObjectKey,
    pub object: &'a DesiredObject,
    pub body: Value,
    pub options: Options,
}

impl<'a> Write<'a> {
    pub fn new(object: &'a DesiredObject, options: Options) -> Self {
        Self { key: &object.key, object, body: object.body(), options }
    }

    /// Names the verdict on this manifest.
    pub fn verdict_key(object: &DesiredObject) -> Fingerprint {
        Fingerprint::of(&(&object.key, &object.version, object.fingerprint))
    }
}

impl Objects {
    /// The gate's look inside a manifest.
    pub async fn vet(&self, write: &Write<'_>, desired: &Desired) -> Result<(), Failure> {
        if let Some(defect) = &write.object.defect {
            return Err(Failure::invalid(defect));
        }
        self.admitted().permits(write.key).map_err(Failure::invalid)?;
        // The binding may come to stand beside either form of its role, so both count.
        let mut forms = Vec::new();
        if let Some(role) =
            referenced_role(write.key, &write.body).filter(|_| self.admitted().limits_roles())
        {
            forms.extend(desired.get(&role).map(DesiredObject::body));
            forms.extend(self.read_role(&role).await?);
        }
        let rules = |_: &ObjectKey| {
            let each: Option<Vec<_>> = forms.iter().map(role_rules).collect();
            each.filter(|each| !each.is_empty()).map(|each| each.concat())
        };
        let context = ContentContext {
            tenancy: &self.world.tenancy,
            catalog: &self.world.catalog,
            role: &rules,
        };
        self.admitted().permits_content(write.key, &write.body, &context).map_err(Failure::invalid)
    }

    /// Read under the controller's name: the gate needs it, and the app may not be able to.
    async fn read_role(&self, role: &ObjectKey) -> Result<Option<Value>, Failure> {
        let resource =
            if role.namespace.is_empty() { Resource::CLUSTER_ROLES } else { Resource::ROLES };
        let request = Request::get(&resource, &role.namespace, &role.name);
        self.shared.client.find(&request).await.map_err(|error| Failure::of(&error, role, &[]))
    }

    /// Writes a manifest that was vetted, and remembers that the object is now as declared.
    pub async fn commit(&self, write: &Write<'_>, live: Option<Fetched>) -> Result<(), Failure> {
        let (answer, _) = self.put(write, live, Mode::Commit).await?;
        let is_applied = ownership::is_all_applied(&answer);
        if write.key.kind.is_foundation() {
            self.learned.lock().founded_at = Some(Instant::now());
        }
        let written = self.absorb(write.key, answer).await?.filter(|written| written.is_current);
        if written.as_ref().is_some_and(|written| self.awaits_status(write.key, &written.live)) {
            self.learned.lock().silent_since = Some(Instant::now());
        }
        if let Some(Fetched { live, .. }) =
            written.filter(|written| written.live.owned != write.object.fingerprint)
        {
            let verdict = Verdict::new(Finding::Equal, write.object.fingerprint, &live, is_applied);
            self.learned.lock().verdicts.insert(Write::verdict_key(write.object), verdict);
        }
        Ok(())
    }

    /// Returns the answer, and the live object that it is based on.
    pub async fn put(
        &self,
        write: &Write<'_>,
        mut live: Option<Fetched>,
        mode: Mode,
    ) -> Result<(Value, Option<Fetched>), Failure> {
        let Write { key, options, .. } = *write;
        let replaces = options.replace() && mode != Mode::Compare && live.is_some();
        let mut body = write.body.clone();
        if let Some(Fetched { object, .. }) = &live {
            ownership::keep_pause(key, object, &mut body, replaces);
            ownership::keep_rollout_selector(key, object, &mut body);
            if options.respect_ignore_differences() {
                self.rules.keep_live(key, object, &mut body).map_err(Failure::invalid)?;
            }
        }
        let mut strategy = None;
        if let Some(fetched) = live.take_if(|_| !replaces) {
            strategy = ownership::strategy_change(key, &body, &fetched.object);
            live = Some(
                self.prepare(
                    write,
                    &body,
                    fetched,
                    strategy.take_if(|_| mode == Mode::Commit),
                    mode,
                )
                .await?,
            );
        }
        let verb = match live {
            _ if replaces => Verb::Replace,
            // RBAC cannot tie the creation of a Namespace to its name, so apply is not granted for
            // it. As a check, a creation costs the API server less than an apply.
            None if key.kind.is_namespace() || mode == Mode::Check => Verb::Plain,
            Some(_) if strategy.is_some() => Verb::Plain,
            _ => Verb::Apply,
        };
        let dry_run = mode != Mode::Commit;
        let mut answer = self.exchange(write, &body, live.as_ref(), verb, dry_run).await?;
        let unfit = answer
            .as_ref()
            .err()
            .filter(|error| verb == Verb::Apply && error.is_unfit_for_apply())
            .cloned();
        if unfit.is_some() {
            answer = self.exchange(write, &body, live.as_ref(), Verb::Plain, dry_run).await?;
        }
        let quoted: Vec<&Value> =
            live.iter().map(|fetched| &fetched.object).chain([&body]).collect();
        let failure = match answer {
            Ok(answer) => {
                let mut learned = self.learned.lock();
                match unfit {
                    Some(error) => learned
                        .unfit
                        .insert(key.clone(), Failure::of(&error, key, &quoted).to_string()),
                    None => learned.unfit.remove(key),
                };
                return Ok((answer, live));
            }
            Err(error) => Failure::of(&error, key, &quoted),
        };
        if matches!(failure, Failure::Stale) && live.is_none() {
            self.fetch(key, "").await?;
        }
        Err(failure)
    }

    /// Makes the patches that must come before a server-side apply.
    async fn prepare(
        &self,
        write: &Write<'_>,
        body: &Value,
        mut fetched: Fetched,
        strategy: Option<Value>,
        mode: Mode,
    ) -> Result<Fetched, Failure> {
        if let Some(migration) = self.migration(&fetched, write.options, mode) {
            // What cannot be applied stays a plain write's.
            let tried = self.exchange(write, body, Some(&fetched), Verb::Apply, true).await?;
            if !tried.is_err_and(|error| error.is_unfit_for_apply()) {
                fetched = self.amend(write.key, &fetched, migration).await?;
            }
        }
        match strategy {
            Some(patch) => self.amend(write.key, &fetched, patch).await,
            None => Ok(fetched),
        }
    }

    /// The patch that server-side apply needs first, to remove what plain writes left behind.
    fn migration(&self, fetched: &Fetched, options: Options, mode: Mode) -> Option<Value> {
        let is_own = self.owns(&fetched.live);
        if !is_own && mode != Mode::Commit {
            return None;
        }
        // Later edits with kubectl are another writer's, and are left alone.
        let predecessor =
            self.predecessor.as_deref().or((!is_own).then_some(ownership::KUBECTL_MANAGER));
        let takes_over = mode == Mode::Commit && options.migrate_client_side_apply();
        ownership::migration(&fetched.object, predecessor.filter(|_| takes_over))
    }

    async fn exchange(
        &self,
        write: &Write<'_>,
        body: &Value,
        live: Option<&Fetched>,
        verb: Verb,
        dry_run: bool,
    ) -> Result<Result<Value, ApiError>, Failure> {
        let (resource, ObjectKey { namespace, name, .. }) =
            (self.resource(write.key, &write.object.version)?, write.key);
        let live = live.map(|fetched| &fetched.object);
        let guarded = |mut body: Value| {
            body["metadata"]["resourceVersion"] =
                live.map_or(ABSENT.into(), |live| live["metadata"]["resourceVersion"].clone());
            body
        };
        let request = match (verb, live) {
            (Verb::Apply, _) => Request::apply(&resource, namespace, name, &guarded(body.clone())),
            (Verb::Replace, _) => {
                Request::replace(&resource, namespace, name, &guarded(body.clone()))
            }
            (Verb::Plain, Some(live)) => {
                let patch = ownership::plain_patch(write.key, body, live);
                Request::merge_patch(&resource, namespace, name, &guarded(patch))
            }
            (Verb::Plain, None) => Request::create(&resource, namespace, body),
        };
        // An apply refuses unknown fields anyway. Any other value has the server parse it twice.
        let is_strict = verb != Verb::Apply && write.options.validate();
        let validation = if is_strict { "Strict" } else { "Ignore" };
        let request =
            request.manager(FIELD_MANAGER).param("fieldValidation", validation).dry_run(dry_run);
        let request = if dry_run && live.is_none() { request.metadata_only() } else { request };
        Ok(self.send(&request, |error| error.is_unauthorized() || error.is_not_found()).await)
    }

    /// Whether the manifest would be accepted once the object of its name is gone.
    pub async fn check_creation(&self, write: &Write<'_>) -> Result<(), Failure> {
        match self.exchange(write, &write.body, None, Verb::Plain, true).await? {
            // Validation and admission come before the check for an existing object.
            Err(error) if !error.is_conflict() => {
                Err(Failure::of(&error, write.key, &[&write.body]))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Apply,
    Replace,
    /// A creation or a merge patch.
    Plain,
}
