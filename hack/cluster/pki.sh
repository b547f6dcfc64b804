# shellcheck shell=bash
# Keys, certificates and kubeconfigs for the nodes: one identity for each component, readable only by root.

new_key() { openssl ecparam -name prime256v1 -genkey -noout -out "$1.key"; }

# certificate NAME SUBJECT EXTENSIONS
certificate() {
  new_key "$1"
  openssl req -new -key "$1.key" -subj "$2" |
    openssl x509 -req -CA ca.crt -CAkey ca.key -days 365 -extfile <(printf '%b\n' "$3") -out "$1.crt" 2>/dev/null
}

# kubeconfig NAME ADDRESS
kubeconfig() {
  cat <<END
apiVersion: v1
kind: Config
current-context: rungwise-dev
contexts:
  - name: rungwise-dev
    context: {cluster: rungwise-dev, user: $1}
clusters:
  - name: rungwise-dev
    cluster:
      server: https://$2
      certificate-authority-data: $(base64 -w0 ca.crt)
users:
  - name: $1
    user:
      client-certificate-data: $(base64 -w0 "$1.crt")
      client-key-data: $(base64 -w0 "$1.key")
END
}

client() {
  certificate "$1" "$2" extendedKeyUsage=clientAuth
  kubeconfig "$1" "$FIRST_IP:6443" >"$1.conf"
}

# create_pki FOLDER LOOPBACK_PORT
create_pki() (
  umask 077
  mkdir "$1"
  cd "$1" || exit
  new_key ca
  openssl req -x509 -new -key ca.key -subj /CN=rungwise-dev -days 365 -addext keyUsage=critical,keyCertSign -out ca.crt
  new_key service-accounts
  local node serving=extendedKeyUsage=serverAuth\\nauthorityKeyIdentifier=keyid\\nsubjectAltName=IP
  certificate api-server /CN=kube-apiserver "$serving:$FIRST_IP,IP:127.0.0.1,IP:10.96.0.1,DNS:kubernetes.default.svc"
  for node in "$FIRST_NAME=$FIRST_IP" "$SECOND_NAME=$SECOND_IP"; do
    certificate "${node%=*}-server" "/CN=${node%=*}" "$serving:${node#*=}"
    client "${node%=*}" "/CN=system:node:${node%=*}/O=system:nodes"
  done
  certificate kubelet-client /CN=kube-apiserver-kubelet-client/O=system:masters extendedKeyUsage=clientAuth
  client admin /CN=admin/O=system:masters
  client controller-manager /CN=system:kube-controller-manager
  client scheduler /CN=system:kube-scheduler
  client proxy /CN=system:kube-proxy
  client coredns /CN=coredns
  kubeconfig admin "127.0.0.1:$2" >outside.conf
)
