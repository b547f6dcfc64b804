kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
featureGates:
  KubeletCrashLoopBackOffMax: true
nodes:
  - role: control-plane
    image: kindest/node:v1.34.0
    extraMounts:
      - hostPath: .cluster/volumes
        containerPath: /var/lib/rungwise-volumes
  - role: worker
    image: kindest/node:v1.34.0
    extraMounts:
      - hostPath: .cluster/volumes
        containerPath: /var/lib/rungwise-volumes
kubeadmConfigPatches:
  - |
    kind: KubeletConfiguration
    maxPods: 250
    crashLoopBackOff: {maxContainerRestartPeriod: 2s}
  - |
    kind: ClusterConfiguration
    controllerManager:
      extraArgs: {kube-api-qps: "200", kube-api-burst: "400"}
