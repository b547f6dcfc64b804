{{- if (.Values.ui).enabled }}
{{- $ui := .Values.ui }}
{{- $name := printf "%s-ui" (include "rungwise.name" . | trunc 60 | trimSuffix "-") }}
{{- $role := printf "%s:ui" (include "rungwise.clusterName" .) }}
{{- $labels := include "rungwise.labels" . | fromYaml }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels | toJson }}
{{- /* A name of its own, since the operator's NetworkPolicy admits the pods that are named rungwise. */}}
{{- $selector := dict "app.kubernetes.io/name" "rungwise-ui" "app.kubernetes.io/instance" .Release.Name }}
{{- $needsToken := ne (toString $ui.requireToken) "false" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ $metadata }}
{{- $kind := empty .Values.namespaces | ternary "ClusterRole" "Role" }}
{{- range $namespace := .Values.namespaces | default (list "") }}
{{- $roleMetadata := dict "name" $role "labels" $labels }}
{{- with $namespace }}{{ $_ := set $roleMetadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $roleMetadata }}
rules:
  - {apiGroups: [rungwise.dev], resources: [tunings, tuningtrials], verbs: [get, list, watch]}
  {{- if $ui.logs }}
  - {apiGroups: [""], resources: [pods, pods/log], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $roleMetadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- if and $needsToken (not $ui.tokenSecret) }}
---
apiVersion: v1
kind: Secret
metadata: {{ $metadata }}
data:
  token: {{ (lookup "v1" "Secret" .Release.Namespace $name).data | default dict | dig "token" (randAlphaNum 32 | b64enc) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ $metadata }}
spec:
  revisionHistoryLimit: 3
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge (deepCopy $selector) .Values.podLabels | toJson }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "rungwise.podSettings" . | nindent 6 }}
      containers:
        - name: ui
          image: {{ include "rungwise.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [rungwise-ui]
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: RUNGWISE_NAMESPACES, value: {{ join "," .Values.namespaces | quote }}}
            - {name: RUNGWISE_UI_HOSTS, value: {{ join "," $ui.hosts | quote }}}
            - {name: RUNGWISE_UI_LOGS, value: {{ toString $ui.logs | quote }}}
            {{- if $needsToken }}
            - {name: RUNGWISE_UI_TOKEN, valueFrom: {secretKeyRef: {name: {{ $ui.tokenSecret | default $name | quote }}, key: token}}}
            {{- else }}
            - {name: RUNGWISE_UI_REQUIRE_TOKEN, value: "false"}
            {{- end }}
            {{- with $ui.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /, port: http, httpHeaders: [{name: Host, value: localhost}]}
            periodSeconds: 2
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ $ui.resources | default dict | toJson }}
          securityContext: {{ toJson .Values.securityContext }}
---
apiVersion: v1
kind: Service
metadata: {{ $metadata }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: http, port: 80, targetPort: http}
{{- with $ui.allowFrom }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ $metadata }}
spec:
  podSelector:
    matchLabels: {{ toJson $selector }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson . }}
{{- end }}
{{- end }}
