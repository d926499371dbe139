//! The answers recorded in `conformance/`.

use bulkhead_api::GroupKind;
use bulkhead_conformance::cases;
use bulkhead_policy::tokens::{self, TokenRef};
use bulkhead_policy::{ClusterRef, Project, RepoUrl, Schedule, Severity};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::fixture::{tenancy_with, written};

#[test]
fn conformance_of_projects() {
    let wrong = cases("project").into_iter().filter_map(|case| {
        let answer = answer(&case);
        (answer != case["expect"]).then(|| format!("{case}\n  answered {answer}\n"))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}

fn answer(case: &Value) -> Value {
    let input = &case["input"];
    let text = |field: &str| input[field].as_str().unwrap_or_default();
    let name = if case["check"] == "validate" { text("name") } else { "shop" };
    let tenancy = tenancy_with(&[], &[written(name, case["spec"].clone())]);
    let project = tenancy.project(name).unwrap();
    let reaches = || project.permits_destination(&cluster(input), text("namespace"));
    match case["check"].as_str().unwrap() {
        "appNamespace" => project.is_open_to(text("namespace")).into(),
        "source" => {
            RepoUrl::parse(text("repoURL")).is_ok_and(|it| project.permits_repo(&it)).into()
        }
        "destination" => reaches().into(),
        "resource" => {
            let has_namespace = !text("namespace").is_empty();
            let namespaced = input["namespaced"].as_bool().unwrap_or(has_namespace);
            let kind = GroupKind::new(text("group"), text("kind"));
            let is_listed = project.permits_kind(&kind, text("name"), namespaced);
            (is_listed && (!has_namespace || reaches())).into()
        }
        "serviceAccount" => project
            .service_account(text("server"), text("namespace"), text("appNamespace"))
            .map_or(json!("error"), |found| json!(found.as_ref().map(|it| it.user()))),
        "validate" => validity(project, &case["fault"]),
        "token" => token_answer(&case["spec"], input),
        other => panic!("unknown check {other}"),
    }
}

fn cluster(input: &Value) -> ClusterRef {
    let cluster = &input["cluster"];
    let mut scoped = input["projectClusters"].as_array().into_iter().flatten();
    let is_scoped = scoped.any(|other| other["server"] == cluster["server"]);
    let text = |field: &str| cluster[field].as_str().unwrap_or_default().to_owned();
    ClusterRef {
        server: text("server"),
        name: text("name"),
        project: if is_scoped { "shop".into() } else { String::new() },
        // These cases ask about `destinations` alone, so the registration must open nothing.
        namespaces: vec!["unasked".into()],
    }
}

/// `true` if the project is valid, `false` if it has the expected fault, else its faults.
fn validity(project: &Project, expected: &Value) -> Value {
    let faults = project.faults().iter().filter(|fault| fault.severity > Severity::Warning);
    match faults.map(|fault| fault.code).collect::<Vec<_>>() {
        codes if codes.is_empty() => json!(true),
        codes if codes.iter().any(|code| expected == code) => json!(false),
        codes => json!(codes),
    }
}

fn token_answer(spec: &Value, input: &Value) -> Value {
    let mut project = written("shop", spec.clone());
    project.status = serde_json::from_value(input["status"].clone()).unwrap_or_default();
    let role = input["role"].as_str().unwrap_or_default();
    let token =
        TokenRef { id: input["id"].as_str().unwrap_or_default(), issued_at: input["iat"].as_i64() };
    match input["op"].as_str().unwrap() {
        "get" => json!(tokens::find(&project, role, token)),
        "validateId" => json!(tokens::is_id_free(&project, role, token.id)),
        "remove" => {
            if !tokens::remove(&mut project, role, token) {
                return json!("error");
            }
            let in_spec = project.spec.roles.iter().find(|it| it.name == role).unwrap();
            let in_status = project.status.jwt_tokens_by_role.remove(role).unwrap_or_default();
            json!({"spec": in_spec.jwt_tokens, "status": in_status.items})
        }
        "normalize" => {
            let changed = tokens::normalize(&mut project);
            let by_role = project.status.jwt_tokens_by_role.into_iter();
            let tokens: Value = by_role.map(|(role, tokens)| (role, json!(tokens.items))).collect();
            json!({"changed": changed, "tokens": tokens})
        }
        other => panic!("unknown op {other}"),
    }
}

#[test]
fn conformance_of_schedules() {
    for case in cases("cron") {
        let schedule = case["schedule"].as_str().unwrap().parse::<Schedule>();
        assert_eq!(schedule.is_err(), case["error"] == true, "{case}");
        let Ok(schedule) = schedule else { continue };
        let instant = |text: &Value| text.as_str().unwrap().parse::<Timestamp>().unwrap();
        let expected: Vec<_> = case["next"].as_array().unwrap().iter().map(instant).collect();
        let all =
            std::iter::successors(Some(instant(&case["after"])), |&at| schedule.next_after(at));
        assert_eq!(all.skip(1).take(expected.len().max(1)).collect::<Vec<_>>(), expected, "{case}");
    }
}
