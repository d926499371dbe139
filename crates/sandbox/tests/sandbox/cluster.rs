use bulkhead_sandbox::{CONTROLLER, Client, ControlPlane, Object, POD_OUTCOME, eventually};
use serde_json::{Value, json};

async fn admin_with(namespace: &str) -> &'static Client {
    let admin = &ControlPlane::shared().admin().client;
    admin.apply_object(&Object::namespace(namespace).with(json!({}))).await.unwrap();
    let account = Object::new("v1", "ServiceAccount", namespace, "default");
    admin.wait_for(&account, |_| true).await.unwrap();
    admin
}

fn pod(restart_policy: &str, outcome: Option<&str>) -> Value {
    let annotations = outcome.map_or(json!({}), |outcome| json!({POD_OUTCOME: outcome}));
    json!({
        "metadata": {"labels": {"app": "test"}, "annotations": annotations},
        "spec": {"restartPolicy": restart_policy, "containers": [{"name": "main", "image": "x"}]},
    })
}

#[tokio::test]
async fn rbac_is_enforced_and_requests_are_audited() {
    let (plane, admin) = (ControlPlane::shared(), admin_with("audited").await);
    let audit = plane.audit().from_now().unwrap();
    let object = Object::config_map("audited", "one");
    let manifest = object.with(json!({"data": {"a": "1"}}));

    let stranger = plane.persona("stranger").unwrap().client;
    assert_eq!(stranger.apply_object(&manifest).await.unwrap_err().code(), Some(403));
    let controller = &plane.controller().client;
    let disguised = controller.impersonating("stranger").get(&object).await;
    assert_eq!(disguised.unwrap_err().code(), Some(403));
    controller.apply_object(&manifest).await.unwrap();
    let dry_run = format!("{}?dryRun=All", admin.path(&object).await.unwrap());
    controller.request(http::Method::DELETE, &dry_run, None).await.unwrap();
    assert_eq!(
        admin.list("v1", "ConfigMap", "audited").await.unwrap().last().unwrap()["data"],
        manifest["data"]
    );

    let entries = audit.by(CONTROLLER).unwrap();
    let seen: Vec<_> = entries
        .iter()
        .filter(|e| (&*e.resource, &*e.namespace, &*e.name) == ("configmaps", "audited", "one"))
        .map(|e| (&*e.verb, e.impersonated.as_deref(), e.dry_run, e.code))
        .collect();
    let expected = [
        ("get", Some("stranger"), false, 403),
        ("patch", None, false, 201),
        ("delete", None, true, 200),
    ];
    assert_eq!(seen, expected);
}

#[tokio::test]
async fn a_crd_and_its_object_apply_in_one_text() {
    let admin = &ControlPlane::shared().admin().client;
    let text = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: geese.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Goose, plural: geese}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
{apiVersion: example.com/v1, kind: Goose, metadata: {name: grey}}
";
    let goose = Object::of(&admin.apply(text).await.unwrap()[1]);
    admin.patch_status(&goose, &json!({"status": {"fed": true}})).await.unwrap();
    assert_eq!(admin.get(&goose).await.unwrap()["status"]["fed"], true);
    admin.delete(&goose).await.unwrap();
    assert!(admin.find(&goose).await.unwrap().is_none());
}

#[tokio::test]
async fn deployments_become_available_and_their_pods_go_with_them() {
    let admin = admin_with("running").await;
    let web = Object::deployment("running", "web");
    let selector = json!({"matchLabels": {"app": "test"}});
    let spec = json!({"replicas": 2, "selector": selector, "template": pod("Always", None)});
    admin.apply_object(&web.with(json!({"spec": spec}))).await.unwrap();
    admin.wait_for(&web, |live| live["status"]["availableReplicas"] == 2).await.unwrap();

    let pods = admin.list("v1", "Pod", "running").await.unwrap();
    admin.delete(&web).await.unwrap();
    for pod in &pods {
        admin.wait_until_gone(&Object::of(pod)).await.unwrap();
    }
}

#[tokio::test]
async fn jobs_end_as_their_pods_are_told() {
    let admin = admin_with("jobs").await;
    let job = |name| Object::new("batch/v1", "Job", "jobs", name);
    let is = |kind: &'static str| {
        move |job: &Value| {
            let mut conditions = job["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
        }
    };
    for (name, outcome) in [("plain", None), ("bad", Some("fail")), ("held", Some("hold"))] {
        let spec = json!({"backoffLimit": 0, "template": pod("Never", outcome)});
        admin.apply_object(&job(name).with(json!({"spec": spec}))).await.unwrap();
    }
    admin.wait_for(&job("plain"), is("Complete")).await.unwrap();
    admin.wait_for(&job("bad"), is("Failed")).await.unwrap();

    let held = eventually("the held Pod", || async {
        let pods = admin.list("v1", "Pod", "jobs").await.unwrap();
        pods.into_iter().find(|pod| pod["status"]["phase"] == "Running").ok_or("none runs")
    });
    let release = json!({"metadata": {"annotations": {POD_OUTCOME: "succeed"}}});
    admin.patch(&Object::of(&held.await.unwrap()), &release).await.unwrap();
    admin.wait_for(&job("held"), is("Complete")).await.unwrap();
}

#[tokio::test]
async fn a_pod_follows_its_annotation_and_can_be_deleted_from_a_node() {
    let admin = admin_with("steered").await;
    let object = Object::new("v1", "Pod", "steered", "web");
    let mut manifest = object.with(pod("Always", Some("never-ready")));
    manifest["spec"]["nodeName"] = json!("somewhere");
    admin.apply_object(&manifest).await.unwrap();
    let container = |pod: &Value| pod["status"]["containerStatuses"][0].clone();
    let live = admin.wait_for(&object, |pod| pod["status"]["phase"] == "Running").await.unwrap();
    assert_eq!(container(&live)["ready"], false);

    let steer = |outcome: Value| json!({"metadata": {"annotations": {POD_OUTCOME: outcome}}});
    admin.patch(&object, &steer(json!("fail"))).await.unwrap();
    let looping = |pod: &Value| container(pod)["state"]["waiting"]["reason"] == "CrashLoopBackOff";
    admin.wait_for(&object, looping).await.unwrap();
    admin.patch(&object, &steer(Value::Null)).await.unwrap();
    admin.wait_for(&object, |pod| container(pod)["ready"] == true).await.unwrap();

    admin.delete(&object).await.unwrap();
    admin.wait_until_gone(&object).await.unwrap();
}
