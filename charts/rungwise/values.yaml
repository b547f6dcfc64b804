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

metrics:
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
