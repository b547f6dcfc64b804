# The defaults name the image that `make deploy` builds. A released chart names the released image.
image:
  registry: localhost
  repository: rungwise/operator
  tag: dev
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
# For the operator's image: [{name: my-secret}]. Trials take theirs from their own template.
imagePullSecrets: []

# One replica leads. The others stand by, and pass reports on to it.
replicas: 1
podDisruptionBudget:
  # Made only with 2 replicas or more, so that it never blocks a drain.
  enabled: true
  maxUnavailable: 1

# The namespaces whose Tunings are run; they must exist. Empty means all.
namespaces: []
# The service accounts that trials may run as. Empty means any in the Tuning's namespace.
allowedServiceAccounts: []

log:
  # text or json.
  format: text
  # debug, info, warning or error.
  level: info

reports:
  # What storing reports may cost the API server. Verdicts go first; other reports are batched to fit.
  writesPerSecond: 50
  bytesPerSecond: 262144
  tls:
    # A Secret in the release's namespace with tls.crt, tls.key and ca.crt, valid for SERVICE.NAMESPACE.svc.
    # Trials are given ca.crt. Empty means plain HTTP.
    secretName: ""

archive:
  # s3://BUCKET/PREFIX, gs://... or az://...: where whole logs, every report and the objects are kept. Empty means nowhere.
  url: ""
  # A Secret in the release's namespace whose keys become variables, such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT.
  secretName: ""
serviceAccount:
  # For the operator's account, such as the cloud identity that may write to the archive.
  annotations: {}

ui:
  # The page of `rungwise ui`, read-only, as a Deployment of its own. It shows every Tuning in `namespaces`.
  enabled: false
  # A Secret with the key `token`. Empty means that the chart makes one.
  tokenSecret: ""
  # Turn this off only behind a proxy that signs people in, and set allowFrom so that nothing else can connect.
  requireToken: true
  # The host names that people reach it by, besides localhost.
  hosts: []
  # NetworkPolicy peers that may connect. Empty means anyone.
  allowFrom: []
  # Lets it read the logs of pods. Otherwise it shows the end that each Trial stores.
  logs: false
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  extraEnv: []

metrics:
  # Serves each Tuning's series to anyone. Otherwise they need a token that may get the URL /metrics.
  public: false
  # The most running trials that get series of their own, for the panel of live learning curves. 0 means none.
  trialSeries: 0
  # Needs the Prometheus operator's CRDs.
  serviceMonitor:
    enabled: false
    interval: 15s
    # kube-prometheus-stack looks for {release: ITS_RELEASE_NAME}.
    labels: {}
  # The alerts of files/alerts.yaml. Needs the Prometheus operator's CRDs.
  prometheusRule:
    enabled: false
    labels: {}
  # The dashboards of files/dashboards, as ConfigMaps for Grafana's sidecar.
  dashboards:
    enabled: false
    # Empty means the release's namespace.
    namespace: ""
    labels: {grafana_dashboard: "1"}
    annotations: {}

networkPolicy:
  # Lets only trials and other replicas reach the report port.
  enabled: false
  # NetworkPolicy peers that may reach the metrics port. Empty means anyone.
  metricsFrom: []

crds:
  # They are upgraded with the chart and kept when it is uninstalled. Turn this off for a second release.
  install: true
rbac:
  # Adds Tunings and Trials to the built-in view, edit and admin roles.
  aggregate: true

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 1Gi}
nodeSelector: {}
tolerations: []
# Empty means that replicas prefer different nodes.
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}
# More variables for the operator's container: [{name: ..., value: ...}].
extraEnv: []
# More volumes for the operator, such as a private CA or a key file for the archive.
extraVolumes: []
extraVolumeMounts: []

# For the pod of `helm test`, which never ends if a mesh gives it a sidecar that is not a native one.
test:
  podLabels: {}
  podAnnotations: {}

# These two meet the restricted Pod Security Standard. The image's own user is 65532.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
