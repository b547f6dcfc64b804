apiVersion: v1
kind: Pod
metadata:
  name: {{ include "rungwise.name" . }}-test
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "rungwise.labels" . | fromYaml) ((.Values.test).podLabels | default dict) | toYaml | nindent 4 }}
  annotations:
    {{- with (.Values.test).podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- include "rungwise.podSettings" . | nindent 2 }}
  containers:
    - name: test
      image: {{ include "rungwise.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command:
        - python
        - -c
        - {{ .Files.Get "files/helm_test.py" | quote }}
        - {{ include "rungwise.url" . }}
        - http://{{ include "rungwise.host" . }}:9090
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {cpu: 500m, memory: 128Mi}
      securityContext:
        {{- toYaml .Values.securityContext | nindent 8 }}
      {{- with .Values.reports.tls.secretName }}
      env: [{name: SSL_CERT_FILE, value: /etc/rungwise/tls/ca.crt}]
      volumeMounts: [{name: ca, mountPath: /etc/rungwise/tls, readOnly: true}]
  volumes:
    - name: ca
      secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
      {{- end }}
