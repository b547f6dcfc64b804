#!/usr/bin/env bash
# Holds a slot's lock while its node runs, and relays a loopback port to the API server.
# However this process ends, the kernel ends the node and the relay with it.
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=hack/cluster/cgroups.sh
source "$ROOT/hack/cluster/cgroups.sh"
slot=$1

# The caller's locks and pipes must not stay open for as long as the cluster runs.
for descriptor in /proc/"$$"/fd/*; do
  descriptor=${descriptor##*/}
  if ((descriptor > 2 && descriptor != 255)); then exec {descriptor}>&-; fi
done
exec 9>"$slot/lock"
flock 9
cd "$slot/run"
echo $$ >supervisor.pid
create_cgroups cgroups "rungwise-$$"

port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
# A relative path, because the path of a Unix socket may have only 107 bytes.
setpriv --pdeathsig KILL socat "TCP-LISTEN:$port,bind=127.0.0.1,fork,reuseaddr,nodelay,backlog=128" UNIX:api.sock \
  2>/dev/null 9>&- &
setpriv --pdeathsig KILL unshare --net --mount --pid --uts --ipc --fork --kill-child \
  env -i HOME="$slot/run" PATH=/usr/sbin:/usr/bin:/sbin:/bin RUNGWISE_CACHE="$CACHE" \
  "$ROOT/hack/cluster/node.sh" "$slot" "$port" 9>&- &
wait -n
