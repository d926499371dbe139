//! Stands in for the kubelet: it reports what Pods would do, and runs nothing.

use std::time::Duration;

use futures::StreamExt;
use http::Method;
use serde_json::{Value, json};

use crate::{Client, ClientError, Object};

/// The Pod annotation that steers the stand-in node. Change it on a live Pod to release that Pod.
///
/// | Value | The Pod |
/// |---|---|
/// | none, or `succeed` | Runs and is ready if its `restartPolicy` is `Always`, else succeeds |
/// | `fail` | Ends with exit code 1, or is in `CrashLoopBackOff` if its policy is `Always` |
/// | `hold` | Runs and is ready, and does not end |
/// | `never-ready` | Runs and is not ready |
pub const POD_OUTCOME: &str = "sandbox.bulkhead.dev/outcome";

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running { ready: bool },
    CrashLooping,
    Exited(u8),
}

pub(crate) async fn run(client: Client) {
    // After any failure a new watch brings every Pod again.
    loop {
        let _ = follow(&client).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn follow(client: &Client) -> anyhow::Result<()> {
    let mut events = client.watch::<Value>(&Object::new("v1", "Pod", "", "")).await?;
    while let Some(event) = events.next().await.transpose()? {
        if event["type"] != "ADDED" && event["type"] != "MODIFIED" {
            continue;
        }
        match tend(client, &event["object"]).await {
            // The Pod has changed or gone, and its event is on the way.
            Err(error) if matches!(error.code(), Some(404 | 409)) => {}
            other => other?,
        }
    }
    Ok(())
}

async fn tend(client: &Client, pod: &Value) -> Result<(), ClientError> {
    let (object, metadata) = (Object::of(pod), &pod["metadata"]);
    let ended = matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    if !ended {
        let status = status(pod, wanted(pod), &jiff::Timestamp::now());
        if summary(&status) != summary(&pod["status"]) {
            let version = json!({"resourceVersion": metadata["resourceVersion"]});
            client.patch_status(&object, &json!({"metadata": version, "status": status})).await?;
        }
    } else if metadata["deletionGracePeriodSeconds"].as_u64().is_some_and(|grace| grace > 0) {
        let now = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}});
        client.request(Method::DELETE, &client.path(&object).await?, Some(&now)).await?;
    }
    Ok(())
}

fn wanted(pod: &Value) -> State {
    const TERMINATED: u8 = 143;
    if pod["metadata"]["deletionTimestamp"].is_string() {
        return State::Exited(TERMINATED);
    }
    let restarts = pod["spec"]["restartPolicy"] == "Always";
    match (pod["metadata"]["annotations"][POD_OUTCOME].as_str(), restarts) {
        (None | Some("succeed"), false) => State::Exited(0),
        (None | Some("succeed"), true) | (Some("hold"), _) => State::Running { ready: true },
        (Some("fail"), false) => State::Exited(1),
        (Some("fail"), true) => State::CrashLooping,
        (Some(_), _) => State::Running { ready: false },
    }
}

fn status(pod: &Value, state: State, now: &jiff::Timestamp) -> Value {
    let now = now.strftime("%FT%TZ").to_string();
    let exited = |code: u8| {
        let reason = if code == 0 { "Completed" } else { "Error" };
        json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": now, "finishedAt": now}})
    };
    let (phase, container_state) = match state {
        State::Running { .. } => ("Running", json!({"running": {"startedAt": now}})),
        State::CrashLooping => {
            let message = "back-off restarting failed container";
            ("Running", json!({"waiting": {"reason": "CrashLoopBackOff", "message": message}}))
        }
        State::Exited(0) => ("Succeeded", exited(0)),
        State::Exited(code) => ("Failed", exited(code)),
    };
    let ready = state == State::Running { ready: true };
    let containers = pod["spec"]["containers"].as_array().into_iter().flatten().map(|container| {
        json!({
            "name": container["name"],
            "image": container["image"],
            "imageID": "",
            "ready": ready,
            "restartCount": 0,
            "state": container_state,
        })
    });
    let conditions = [("Ready", ready), ("ContainersReady", ready), ("Initialized", true)].map(
        |(kind, holds)| {
            let status = if holds { "True" } else { "False" };
            json!({"type": kind, "status": status, "lastTransitionTime": now})
        },
    );
    json!({
        "phase": phase,
        "startTime": pod["status"]["startTime"].as_str().unwrap_or(&now),
        "conditions": conditions,
        "containerStatuses": containers.collect::<Vec<_>>(),
    })
}

/// What tells the states apart, without the times.
fn summary(status: &Value) -> (&Value, &Value, bool) {
    let first = &status["containerStatuses"][0];
    (&status["phase"], &first["ready"], first["state"]["waiting"].is_object())
}
