apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
failSwapOn: false
oomScoreAdj: 0
maxPods: 250
kubeAPIQPS: 200
kubeAPIBurst: 400
nodeStatusUpdateFrequency: 4s
clusterDNS: [10.244.0.1]
clusterDomain: cluster.local
resolvConf: /var/lib/rungwise/config/resolv.conf
volumePluginDir: /var/lib/rungwise/volume-plugins
# There is no registry to pull an image from again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
# Tests kill the operator again and again.
featureGates: {KubeletCrashLoopBackOffMax: true}
crashLoopBackOff: {maxContainerRestartPeriod: 2s}
authentication:
  x509: {clientCAFile: /var/lib/rungwise/pki/ca.crt}
