apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rungwise.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  revisionHistoryLimit: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "rungwise.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "rungwise.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "rungwise.name" . }}
      {{- include "rungwise.podSettings" . | nindent 6 }}
      affinity:
        {{- if .Values.affinity }}
        {{- toYaml .Values.affinity | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "rungwise.selector" . | nindent 20 }}
        {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "rungwise.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_ID, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: RUNGWISE_SERVICE_URL, value: {{ include "rungwise.url" . | quote }}}
            - {name: RUNGWISE_LEASE_NAME, value: {{ include "rungwise.name" . | quote }}}
            - {name: RUNGWISE_NAMESPACES, value: {{ join "," .Values.namespaces | quote }}}
            - {name: RUNGWISE_ALLOWED_SERVICE_ACCOUNTS, value: {{ join "," .Values.allowedServiceAccounts | quote }}}
            - {name: RUNGWISE_LOG_FORMAT, value: {{ .Values.log.format | quote }}}
            - {name: RUNGWISE_LOG_LEVEL, value: {{ .Values.log.level | upper | quote }}}
            - {name: RUNGWISE_PUBLIC_METRICS, value: {{ .Values.metrics.public | default false | quote }}}
            - {name: RUNGWISE_TRIAL_SERIES, value: {{ int .Values.metrics.trialSeries | quote }}}
            - {name: RUNGWISE_REPORT_WRITES_PER_SECOND, value: {{ int .Values.reports.writesPerSecond | quote }}}
            - {name: RUNGWISE_REPORT_BYTES_PER_SECOND, value: {{ int .Values.reports.bytesPerSecond | quote }}}
            {{- if .Values.reports.tls.secretName }}
            - {name: RUNGWISE_TLS_DIR, value: /etc/rungwise/tls}
            {{- end }}
            {{- with (.Values.archive).url }}
            - {name: RUNGWISE_ARCHIVE_URL, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with (.Values.archive).secretName }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          ports:
            - {name: reports, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Reports still arrive until every node has seen this pod leave the Service.
            preStop: {sleep: {seconds: 2}}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.reports.tls.secretName }}
            - {name: tls, mountPath: /etc/rungwise/tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {sizeLimit: 16Mi}}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- with .Values.reports.tls.secretName }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            # Named one by one, so that a missing key shows in the pod's events.
            items:
              - {key: tls.crt, path: tls.crt}
              - {key: tls.key, path: tls.key}
              - {key: ca.crt, path: ca.crt}
        {{- end }}
