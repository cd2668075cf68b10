# What runs on the test cluster's node, inside its namespaces. Sourced by tests/cluster.
# shellcheck shell=bash

NODE_IP=10.244.0.1
GITEA_LOGIN=tester:not-a-secret

# within SECONDS COMMAND...: waits for the command to succeed.
within() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || die "timed out on '$*'; the node's logs are in $STATE/log"
        sleep 0.2
    done
}

# daemon PROGRAM ARGUMENT...: keeps it running, so that a test can kill it.
daemon() {
    while true; do
        "$@" || sleep 2
    done >>"$STATE/log/$1" 2>&1 &
}

# cover PATH TEXT: on the node alone, the file at PATH holds TEXT.
cover() {
    local file=$STATE/covers/${1//\//-}
    echo "$2" >"$file"
    mount --bind "$file" "$1"
}

isolate() {
    mkdir -p "$STATE"/{covers,cni,pki,var-log,var-cni} /var/lib/cni
    mount --make-rshared /
    mount -t tmpfs tmpfs /run
    mount --bind "$STATE/var-log" /var/log
    mount --bind "$STATE/var-cni" /var/lib/cni
    [ ! -e /etc/resolv.conf ] || cover /etc/resolv.conf "nameserver $NODE_IP"
    # These belong to the whole machine. The kubelet leaves them alone if they look as it wants them.
    cover /proc/sys/vm/overcommit_memory 1
    cover /proc/sys/vm/panic_on_oom 0
    cover /proc/sys/kernel/panic 10
    cover /proc/sys/kernel/panic_on_oops 1
    cover /proc/sys/kernel/keys/root_maxkeys 1000000
    cover /proc/sys/kernel/keys/root_maxbytes 25000000

    hostname node
    ip link set lo up
    # With no address of its own, a bridge takes a pod's, and changes it as pods come and go.
    ip link add cni0 address 02:00:0a:f4:00:01 type bridge
    ip address add "$NODE_IP/16" dev cni0
    ip link set cni0 up
    ip route add 10.96.0.0/16 dev cni0
    sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
    unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
}

make_credentials() {
    local token certificate=(openssl req -x509 -newkey rsa:2048 -nodes -days 30)
    "${certificate[@]}" -subj /CN=test-cluster -keyout ca.key -out ca.crt
    "${certificate[@]}" -subj /CN=kube-apiserver -keyout api.key -out api.crt -CA ca.crt -CAkey ca.key \
        -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$NODE_IP,IP:10.96.0.1,DNS:kubernetes.default.svc"
    openssl genrsa -out accounts.key 2048
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >tokens.csv
    kubectl config set-cluster test --server="https://$NODE_IP:6443" --certificate-authority=ca.crt --embed-certs
    kubectl config set-credentials admin --token="$token"
    kubectl config set-context test --cluster=test --user=admin
    kubectl config use-context test
}

start_control_plane() {
    daemon etcd --data-dir "$STATE/etcd" --unsafe-no-fsync
    daemon kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address="$NODE_IP" \
        --tls-cert-file=api.crt --tls-private-key-file=api.key --token-auth-file=tokens.csv --authorization-mode=RBAC \
        --service-cluster-ip-range=10.96.0.0/16 --kubelet-preferred-address-types=InternalIP \
        --service-account-issuer=https://kubernetes.default.svc \
        --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
    within 120 kubectl get --raw /readyz
    daemon kube-controller-manager --kubeconfig="$KUBECONFIG" --leader-elect=false --root-ca-file=ca.crt \
        --service-account-private-key-file=accounts.key
    daemon kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false
    cat >Corefile <<CONF
cluster.local {
    kubernetes {
        kubeconfig $KUBECONFIG test
    }
}
. {
    template ANY ANY {
        rcode NXDOMAIN
    }
}
CONF
    daemon coredns -conf Corefile
}

# restrict_oom_score_adj and KubeletInUserNamespace let it run without CAP_SYS_RESOURCE.
# In-place resizing is off because it panics without cgroupsPerQOS.
start_kubelet() {
    cat >"$STATE/cni/pods.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.244.0.0/16", "gateway": "$NODE_IP"}}]}
JSON
    cat >containerd.toml <<TOML
version = 2
root = "$STATE/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "meitner.local/busybox:dev"
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$STATE/cni" }
disable_apparmor = true
restrict_oom_score_adj = true
TOML
    cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
enforceNodeAllocatable: []
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
failSwapOn: false
featureGates: {KubeletInUserNamespace: true, InPlacePodVerticalScaling: false}
imageGCHighThresholdPercent: 100
maxPods: 250
oomScoreAdj: 0
resolvConf: ""
YAML
    daemon containerd --config containerd.toml
    daemon kubelet --kubeconfig="$KUBECONFIG" --config=kubelet.yaml --root-dir="$STATE/kubelet" --cert-dir=. \
        --node-ip="$NODE_IP"
    daemon kube-proxy --kubeconfig="$KUBECONFIG" --cluster-cidr=10.244.0.0/16 --oom-score-adj=0 \
        --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
}

start_gitea() {
    export GITEA_WORK_DIR=$STATE/gitea
    mkdir -p "$GITEA_WORK_DIR/custom/conf"
    cat >"$GITEA_WORK_DIR/custom/conf/app.ini" <<INI
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
ROOT_URL = http://$NODE_IP:3000/
START_SSH_SERVER = true
SSH_PORT = 2222
BUILTIN_SSH_SERVER_USER = git
SSH_SERVER_HOST_KEYS = ssh/gitea.ed25519
LFS_START_SERVER = false
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[repository]
ENABLE_PUSH_CREATE_USER = true
DEFAULT_PUSH_CREATE_PRIVATE = false
[queue]
TYPE = channel
[webhook]
ALLOWED_HOST_LIST = private
[actions]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
INI
    mkdir -p "$GITEA_WORK_DIR/data/ssh"
    ssh-keygen -q -t ed25519 -N "" -f "$GITEA_WORK_DIR/data/ssh/gitea.ed25519"
    gitea migrate
    gitea admin user create --admin --username "${GITEA_LOGIN%:*}" --password "${GITEA_LOGIN#*:}" \
        --email tester@example.com --must-change-password=false
    daemon gitea web
    within 60 busybox wget -qO- "http://$NODE_IP:3000/api/healthz"
    touch "$GITEA_WORK_DIR/ready"
}

run_node() {
    isolate
    cd "$STATE/pki" || exit
    make_credentials
    start_control_plane
    start_kubelet
    start_gitea
    wait
}
