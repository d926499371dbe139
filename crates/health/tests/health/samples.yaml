# Model-written objects, each at generation 2. `is` and `says` are the health and message expected,
# and `when` stands for `status.conditions`.
example.com/v1 Widget:
  - {is: null}
  - {is: null, when: [Other=False]}
  - {is: Healthy, when: [Ready=True, Stalled=False]}
  - {is: Healthy, when: [Reconciling=False]}
  - {is: Progressing, says: Starting, when: [Ready=False/Starting]}
  - {is: Progressing, when: [Ready=True, Reconciling=True]}
  - {is: Progressing, when: [Ready=True], status: {observedGeneration: 1}}
  - {is: Progressing, when: [{type: Stalled, status: "True", observedGeneration: 1}]}
  - {is: Degraded, says: BadSpec, when: [Ready=False, Reconciling=True, Stalled=True/BadSpec]}
v1 Node:
  - {is: null, when: [Ready=False]}
argoproj.io/v1alpha1 Application:
  - {is: Progressing}
  - {is: Progressing, status: {sync: {status: OutOfSync}, health: {status: Healthy}}}
  - {is: Progressing, operation: {sync: {}}, status: {sync: {status: Synced}, health: {status: Healthy}}}
  - {is: Degraded, status: {sync: {status: Synced}, health: {status: Degraded}}}
  - {is: Healthy, status: {sync: {status: Synced}, health: {status: Healthy}}}
argoproj.io/v1alpha1 Rollout:
  - {is: Healthy, status: {phase: Healthy, observedGeneration: "2"}}
  - {is: Progressing, status: {phase: Healthy, observedGeneration: "1"}}
  - {is: Suspended, says: CanaryPauseStep, status: {phase: Paused, message: CanaryPauseStep}}
  - {is: Progressing, spec: {replicas: 3}, status: {currentPodHash: a, updatedReplicas: 2}}
apiextensions.k8s.io/v1 CustomResourceDefinition:
  - {is: Progressing, when: [Established=False/Installing]}
  - {is: Degraded, when: [NamesAccepted=False, Established=False]}
  - {is: Healthy, when: [{type: Established, status: "True", observedGeneration: 1}]}
batch/v1 CronJob:
  - {is: Healthy}
  - {is: Degraded, status: {lastSuccessfulTime: "2025-01-01T00:00:09Z", lastScheduleTime: "2025-01-02T00:00:00Z"}}
  - {is: Healthy, status: {lastSuccessfulTime: "2025-01-02T00:00:09Z", lastScheduleTime: "2025-01-02T00:00:00Z"}}
cert-manager.io/v1 Certificate:
  - {is: Progressing, when: [Ready=False/DoesNotExist]}
  - {is: Degraded, says: Failed, when: [Ready=False, Issuing=False/Failed]}
  - {is: Healthy, when: [Ready=True]}
  - {is: Progressing, when: [{type: Ready, status: "True", observedGeneration: 1}]}
postgresql.cnpg.io/v1 Cluster:
  - {is: Healthy, status: {phase: Cluster in healthy state}}
  - {is: Suspended, metadata: {annotations: {cnpg.io/hibernation: "on"}}}
  - {is: Degraded, status: {phase: Unable to create required cluster objects}}
cluster.x-k8s.io/v1beta1 Cluster:
  - {is: Progressing, says: Provisioning, status: {phase: Provisioning}}
  - {is: Healthy, status: {phase: Provisioned}, when: [Ready=True]}
s3.aws.upbound.io/v1beta1 Bucket:
  - {is: Progressing, spec: {forProvider: {}}}
  - {is: Degraded, when: [Ready=True, Synced=False]}
  - {is: Healthy, when: [Ready=True, Synced=True]}
notupbound.io/v1 Bucket:
  - {is: null}
elasticsearch.k8s.elastic.co/v1 Elasticsearch:
  - {is: Healthy, status: {phase: Ready, health: green}}
  - {is: Degraded, status: {phase: Ready, health: red}}
external-secrets.io/v1 ClusterExternalSecret:
  - {is: Degraded, says: denied, status: {failedNamespaces: [{reason: denied}]}, when: [Ready=True]}
helm.toolkit.fluxcd.io/v2 HelmRelease:
  - {is: Suspended, spec: {suspend: true}}
  - {is: Progressing, when: [Ready=False/DependencyNotReady]}
  - {is: Degraded, when: [Ready=False/InstallFailed, Reconciling=True]}
gateway.networking.k8s.io/v1 HTTPRoute:
  - {is: Progressing, spec: {parentRefs: [{name: edge}]}}
  - is: Degraded
    status:
      parents:
        - conditions: [{type: Accepted, status: "True"}]
        - conditions: [{type: ResolvedRefs, status: "False"}]
install.istio.io/v1alpha1 IstioOperator:
  - {is: Degraded, status: {status: ERROR}}
karpenter.sh/v1 NodePool:
  - {is: Degraded, when: [Ready=False]}
keda.sh/v1alpha1 ScaledObject:
  - {is: Suspended, when: [Ready=True, Paused=True]}
  - {is: Healthy, when: [Ready=True, Active=False]}
serving.knative.dev/v1 Service:
  - {is: Progressing, says: RevisionMissing, when: [Ready=Unknown/RevisionMissing]}
route.openshift.io/v1 Route:
  - {is: Healthy, status: {ingress: [{conditions: [{type: Admitted, status: "True"}]}]}}
opentelemetry.io/v1beta1 OpenTelemetryCollector:
  - {is: Progressing, status: {scale: {replicas: 10, statusReplicas: 9/10}}}
  - {is: Healthy, status: {scale: {replicas: 10, statusReplicas: 10/10}}}
monitoring.coreos.com/v1 Prometheus:
  - {is: Progressing, when: [Available=Degraded]}
monitoring.coreos.com/v1 ServiceMonitor:
  - {is: null}
bitnami.com/v1alpha1 SealedSecret:
  - {is: Degraded, when: [Synced=False]}
kafka.strimzi.io/v1beta2 Kafka:
  - {is: Progressing, when: [NotReady=True/Creating]}
  - {is: Degraded, when: [NotReady=True/InvalidResourceException]}
