apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "rungwise.clusterName" . }}:view
  labels:
    {{- include "rungwise.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    {{- end }}
rules:
  - {apiGroups: [rungwise.dev], resources: [tunings, tuningtrials], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "rungwise.clusterName" . }}:edit
  labels:
    {{- include "rungwise.labels" . | nindent 4 }}
    {{- if .Values.rbac.aggregate }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    {{- end }}
rules:
  - apiGroups: [rungwise.dev]
    resources: [tunings]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  # Users stop and retry Trials. Only the operator creates them, or writes a status.
  - apiGroups: [rungwise.dev]
    resources: [tuningtrials]
    verbs: [get, list, watch, update, patch, delete, deletecollection]
---
# For `rungwise restore`, beside edit. Bind it to those who may bring results in from elsewhere.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "rungwise.clusterName" . }}:restore
  labels:
    {{- include "rungwise.labels" . | nindent 4 }}
rules:
  - {apiGroups: [rungwise.dev], resources: [tuningtrials], verbs: [create]}
  - {apiGroups: [rungwise.dev], resources: [tuningtrials/status], verbs: [update]}
