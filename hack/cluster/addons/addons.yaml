# cluster.sh fills in the annotations, so that a changed image rolls the pods.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: pretend-gpus, namespace: kube-system}
spec:
  selector: {matchLabels: {app: pretend-gpus}}
  template:
    metadata:
      labels: {app: pretend-gpus}
      annotations: {rungwise.dev/image-inputs: "IMAGE_INPUTS"}
    spec:
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 1
      automountServiceAccountToken: false
      tolerations: [{operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: rungwise.dev/development-node, operator: Exists}]}]
      containers:
        - name: plugin
          image: localhost/rungwise/addons:dev
          command: [python, device_plugin.py]
          env: [{name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          volumeMounts:
            - {name: sockets, mountPath: /var/lib/kubelet/device-plugins}
            - {name: gpus, mountPath: /gpus, readOnly: true}
      volumes:
        - {name: sockets, hostPath: {path: /var/lib/kubelet/device-plugins}}
        - {name: gpus, hostPath: {path: /var/lib/rungwise-gpus}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: shared
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: rungwise.dev/shared
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: provisioner, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: shared-provisioner}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:persistent-volume-provisioner"}
subjects: [{kind: ServiceAccount, name: provisioner, namespace: kube-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: provisioner, namespace: kube-system}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: provisioner}}
  template:
    metadata:
      labels: {app: provisioner}
      annotations: {rungwise.dev/image-inputs: "IMAGE_INPUTS"}
    spec:
      serviceAccountName: provisioner
      terminationGracePeriodSeconds: 1
      nodeSelector: {rungwise.dev/development-node: "1"}
      containers:
        - name: provisioner
          image: localhost/rungwise/addons:dev
          command: [python, provisioner.py]
          volumeMounts: [{name: volumes, mountPath: /var/lib/rungwise-volumes}]
      volumes:
        - {name: volumes, hostPath: {path: /var/lib/rungwise-volumes}}
