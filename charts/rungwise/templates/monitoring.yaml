{{- $scraper := printf "%s-metrics" (include "rungwise.name" .) }}
{{- $role := printf "%s:metrics" (include "rungwise.clusterName" .) }}
{{- if not .Values.metrics.public }}
# An account that may only read metrics, so that Prometheus need not send its own token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $scraper }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rungwise.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels:
    {{- include "rungwise.labels" . | nindent 4 }}
rules:
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels:
    {{- include "rungwise.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $scraper }}, namespace: {{ .Release.Namespace | quote }}}
{{- if .Values.metrics.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: {{ $scraper }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rungwise.labels" . | nindent 4 }}
  annotations:
    kubernetes.io/service-account.name: {{ $scraper }}
{{- end }}
{{- end }}
{{- if .Values.metrics.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "rungwise.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) .Values.metrics.serviceMonitor.labels (include "rungwise.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rungwise, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
  endpoints:
    - port: metrics
      interval: {{ .Values.metrics.serviceMonitor.interval }}
      # Or the operator's own namespace would replace each Tuning's.
      honorLabels: true
      {{- if not .Values.metrics.public }}
      authorization:
        credentials: {name: {{ $scraper }}, key: token}
      {{- end }}
{{- end }}
{{- if .Values.metrics.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "rungwise.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (dict) .Values.metrics.prometheusRule.labels (include "rungwise.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.metrics.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rungwise.name" $ }}-dashboard-{{ base $path | trimPrefix "rungwise-" | trimSuffix ".json" }}
  namespace: {{ $.Values.metrics.dashboards.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- merge (dict) $.Values.metrics.dashboards.labels (include "rungwise.labels" $ | fromYaml) | toYaml | nindent 4 }}
  {{- with $.Values.metrics.dashboards.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{- ($.Files.Glob $path).AsConfig | nindent 2 }}
{{- end }}
{{- end }}
