apiVersion: v1
kind: Service
metadata:
  {{- include "rungwise.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "rungwise.selector" . | nindent 4 }}
  ports:
    - {name: reports, port: 8080, targetPort: reports}
    - {name: metrics, port: 9090, targetPort: metrics}
{{- if gt (int .Values.replicas) 1 }}
---
# Replicas reach the leader by its pod's address. Istio uses mutual TLS for that only if a headless Service lists it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "rungwise.name" . | trunc 57 | trimSuffix "-" }}-peers
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rungwise.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "rungwise.selector" . | nindent 4 }}
  ports:
    - {name: reports, port: 8080, targetPort: reports}
{{- end }}
