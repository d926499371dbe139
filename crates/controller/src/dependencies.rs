//! `bulkhead.dev/depends-on`: an app syncs once the apps that it names are Synced and Healthy.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bulkhead_api::names::annotation;
use bulkhead_api::{AppId, Application};
use bulkhead_plan::report::{Problem, condition};

use crate::directory::{Directory, Standing};

const MOST_DEPENDENCIES: usize = 100;
/// The search for a cycle looks at no more apps.
const MOST_VISITED: usize = 1000;

/// The apps that the annotation names, each as `NAME` or `NAMESPACE/NAME`.
pub(crate) fn named_by(app: &Application) -> Vec<AppId> {
    let names = app
        .metadata
        .annotation(annotation::DEPENDS_ON)
        .unwrap_or_default()
        .split(|c: char| c == ',' || c.is_whitespace());
    let id = |name: &str| {
        let (namespace, name) = name.split_once('/').unwrap_or((&app.metadata.namespace, name));
        AppId { namespace: namespace.into(), name: name.into() }
    };
    names.filter(|name| !name.is_empty()).take(MOST_DEPENDENCIES + 1).map(id).collect()
}

/// What is wrong with the dependencies themselves.
pub(crate) fn fault(directory: &Directory, app: &Arc<Standing>) -> Option<Problem> {
    if app.depends_on.len() > MOST_DEPENDENCIES {
        return Some((
            condition::DEPENDENCY,
            format!("{} may name at most {MOST_DEPENDENCIES} applications", annotation::DEPENDS_ON),
        ));
    }
    let start = app.admitted.app();
    let (mut reached_from, mut queue) =
        (HashMap::<AppId, Arc<Standing>>::new(), VecDeque::from([app.clone()]));
    while let Some(current) = queue.pop_front().filter(|_| reached_from.len() < MOST_VISITED) {
        for next in &current.depends_on {
            let Some(standing) = visible(directory, start, &current, next)
                .filter(|_| !reached_from.contains_key(next))
            else {
                continue;
            };
            if next == start {
                return Some((condition::DEPENDENCY, describe_cycle(app, &current, &reached_from)));
            }
            reached_from.insert(next.clone(), current.clone());
            queue.push_back(standing);
        }
    }
    None
}

fn describe_cycle(
    app: &Standing,
    last: &Arc<Standing>,
    reached_from: &HashMap<AppId, Arc<Standing>>,
) -> String {
    let way_back = std::iter::successors(Some(last), |step| reached_from.get(step.admitted.app()));
    let name = |step: &Arc<Standing>| {
        if is_open(step, app) {
            step.admitted.app().to_string()
        } else {
            "another application".into()
        }
    };
    let mut names: Vec<String> = way_back.map(name).collect();
    names.reverse();
    format!(
        "The dependencies form a cycle: {} → {}. Remove one of them",
        names.join(" → "),
        app.admitted.app()
    )
}

/// Why the app must wait.
pub(crate) fn hold(directory: &Directory, app: &Standing) -> Option<Problem> {
    let waits_for = |id: &AppId| match visible(directory, app.admitted.app(), app, id) {
        None => Some(format!(
            "Waiting for {id}, which does not exist or whose project does not allow this one to depend on it"
        )),
        Some(other) if !other.is_ready || other.trails(app) => {
            Some(format!("Waiting for {id} to be Synced and Healthy"))
        }
        Some(_) => None,
    };
    app.depends_on.iter().find_map(waits_for).map(|message| (condition::HELD, message))
}

/// The app `id`, if `dependant` may depend on it. `asker` hears of each change to it.
fn visible(
    directory: &Directory,
    asker: &AppId,
    dependant: &Standing,
    id: &AppId,
) -> Option<Arc<Standing>> {
    directory.follow(asker, id)?.standing().filter(|other| is_open(other, dependant)).cloned()
}

fn is_open(app: &Standing, dependant: &Standing) -> bool {
    app.project() == dependant.project()
        || app.admitted.project().allows_dependants_from(dependant.project())
}
