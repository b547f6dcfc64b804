#!/usr/bin/env bash
# Tunes the example on the development cluster, or in local processes on a machine that cannot host one.
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$ROOT"
PATH=$ROOT/.venv/bin:$PATH

status=0
hack/cluster.sh up || status=$?
if ((status == CANNOT_HOST)); then
  say "This machine cannot host a cluster (see above), so the trials will run as local processes"
  make --no-print-directory venv-test
  hack/tools.sh dataset
  exec rungwise run --local examples/fashion.yaml
fi
((status == 0)) || exit $status

hack/images.sh operator trainer
hack/deploy.sh
kubectl delete --filename examples/fashion.yaml --ignore-not-found --cascade=foreground
KUBECONFIG=$STATE/kubeconfig rungwise run examples/fashion.yaml
say "To look around: export KUBECONFIG=$STATE/kubeconfig PATH=$STATE/bin:$ROOT/.venv/bin:\$PATH; kubectl get tunings,tuningtrials"
say "To remove the cluster: make cluster-down"
