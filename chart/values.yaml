# A value that is left empty gets the default that it has here.

# knative: exporter -> Broker -> Trigger -> a handler that scales to zero.
# standalone: two plain Deployments and a Service, with no Knative CRDs needed.
mode: knative

nameOverride: ""
fullnameOverride: ""

image:
  # A released chart names the released image. In a clone it is dev.local/rollcall, which suits an
  # image loaded straight into kind or minikube, since Knative looks up no tag under dev.local.
  repository: dev.local/rollcall
  tag: "" # the chart's appVersion
  digest: "" # beats the tag
  pullPolicy: IfNotPresent

global:
  imagePullSecrets: []

# Reloader's values, with Reloader's meanings.
reloader:
  autoReloadAll: false
  isArgoRollouts: false
  enableCSIIntegration: false
  ignoreSecrets: false
  ignoreConfigMaps: false
  ignoreJobs: false
  ignoreCronJobs: false
  reloadOnCreate: false
  reloadOnDelete: false
  reloadStrategy: default # default (env-vars), env-vars, annotations or restarted-at

  # With watchGlobally off or a list of namespaces, Rollcall covers those and its own, by Roles.
  watchGlobally: true
  namespaces: []
  ignoreNamespaces: ""
  namespaceSelector: ""
  resourceLabelSelector: ""

  logFormat: ""
  logLevel: info
  enableHA: false # implied by more than one replica
  enableMetricsByNamespace: false
  readOnlyRootFileSystem: true
  webhookUrl: "" # kept in a Secret
  # configmap, secret, auto, configmap_auto, secret_auto, search, match, ignore, pausePeriod, pauseTime
  custom_annotations: {}

  # Applies to both programs. A Knative handler takes only the fields that Knative admits.
  deployment:
    replicas: 1
    revisionHistoryLimit: 2
    resources:
      requests:
        cpu: 10m
        memory: 64Mi
    labels: {}
    annotations: {}
    pod:
      annotations: {}
    env:
      open: {} # NAME: value
      secret: {} # NAME: value, kept in a Secret
      existing: {} # secret-name: {NAME: key}
      field: {} # NAME: fieldPath; standalone mode only
    securityContext: {}
    containerSecurityContext: {} # laid over the restricted Pod Security profile
    livenessProbe: {} # timings only
    readinessProbe: {}
    volumes: []
    volumeMounts: []
    nodeSelector: {}
    affinity: {}
    tolerations: []
    topologySpreadConstraints: []
    priorityClassName: ""
    runtimeClassName: ""
    schedulerName: ""
    dnsConfig: {}

  rbac:
    enabled: true
    labels: {}
  serviceAccount:
    create: true
    name: "" # the stem of <name>-exporter and <name>-handler; with create off, the one account, or "default"
    labels: {}
    annotations: {}

  service: {} # {port: 9090} puts a Service before the exporter's metrics
  podMonitor:
    enabled: false
    labels: {}
    annotations: {}
    honorLabels: true # keeps the workload's namespace in the namespace label
  podDisruptionBudget:
    enabled: false # with minAvailable or maxUnavailable (1 if neither)
  netpol:
    enabled: false
    from: [] # who may scrape metrics; anyone may scrape the exporter if empty
    to: [] # where ports 443 and 6443 may be reached; anywhere if empty
    extraEgress: [] # whole rules, for a receiver on another port

# What Rollcall adds. An empty value leaves the program's default.
rollcall:
  dialects: []
  trackKeys: false
  waveCrossNamespace: false
  resourceWatcher: {} # the content of a Resource watcher file
  knativeServices: false
  workloadKinds: [] # CloneSet=apps.kruise.io/v1alpha1/clonesets:spec.template
  plainSecretHash: false
  quietPeriod: ""
  maxConcurrentRollouts: 0
  maxFailedRollouts: 0
  healthyPeriod: ""
  stages: "" # such as "1,50%"
  bake: ""
  history: 0 # contents to keep of every ConfigMap; at 0, only of those that are staged or may be undone
  onFailure: "" # halt (the default) or undo, which needs allowUndo
  allowUndo: false # grants patch on ConfigMaps, to write the last good content back
  # With allowUndo, an admission policy refuses a content that was undone if it is applied again.
  # It needs Kubernetes 1.30, and is left out of a release that covers only some namespaces.
  guard: true
  flapLimit: ""
  dryRun: false
  alertTemplate: ""
  forwardAll: false
  emitResults: false
  resultsSink: "" # the Broker in knative mode; required for emitResults in standalone mode
  allowEviction: false # grants pods/eviction, for `rollcall/action: evict` and stuck StatefulSets
  allowReload: false # grants patch on pods, pods/exec and pods/proxy, for `rollcall/action: reload`
  kubepkgWriteBack: false # grants patch on ConfigMaps, for kubepkg's hash annotation
  extraArgs: [] # for both programs

exporter:
  enabled: true
  concurrency: 8
  resources: {} # replaces reloader.deployment.resources
  serviceAccountName: ""

handler:
  threads: 16 # also Knative's containerConcurrency
  replicas: null # standalone mode; reloader.deployment.replicas if null
  resources: {} # replaces reloader.deployment.resources
  serviceAccountName: ""

# The handler takes only events with a token of the Trigger or, standalone, of the exporter.
# In knative mode this needs Eventing's authentication-oidc feature, and adds an EventPolicy.
auth:
  enabled: false
  extraSenders: [] # system:serviceaccount:<namespace>:<name>, a trailing * allowed

knative:
  minScale: 0
  maxScale: 4
  timeoutSeconds: 120
  # Give the handler nodeSelector, affinity, tolerations, topologySpreadConstraints, priorityClassName,
  # runtimeClassName, schedulerName and dnsConfig. Serving refuses each unless its feature flag is on.
  schedulingFields: false
  broker:
    create: true
    name: "" # the release's full name
    class: ""
    config: {}
    # For emitResults: the Broker's URL without /<namespace>/<name>. Each Broker class has its own.
    ingress: http://broker-ingress.knative-eventing.svc
  # Short, as the exporter waits for the outcome and announces again by itself.
  delivery:
    retry: 3
    backoffPolicy: exponential
    backoffDelay: PT0.5S
  # Where Knative's own pods run, for the NetworkPolicy.
  systemNamespaces: [knative-serving, knative-eventing, kourier-system, istio-system]

alerts: # a PrometheusRule
  enabled: false
  labels: {}
  selector: "" # label matchers that pick this release's series; the PodMonitor's job if empty

dashboard: # a ConfigMap for Grafana's sidecar
  enabled: false
  labels:
    grafana_dashboard: "1"
  annotations: {}
