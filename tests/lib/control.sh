# What the test cluster has apart from its nodes: Kubernetes' control plane, DNS and Gitea. Sourced by tests/cluster.
# The tests run beside these, so that they can watch any node being lost.
# shellcheck shell=bash

GITEA_LOGIN=tester:not-a-secret

# within SECONDS COMMAND...: waits for the command to succeed.
within() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || die "timed out on '$*'; the cluster's logs are in $STATE/log"
        sleep 0.2
    done
}

# daemon PROGRAM ARGUMENT...: keeps it running, so that a test can kill it.
daemon() {
    while true; do
        "$@" || sleep 2
    done >>"$LOG/$1" 2>&1 &
}

# cover PATH TEXT: in this mount namespace alone, the file at PATH holds TEXT.
cover() {
    local file=$STATE/covers/$HOSTNAME${1//\//-}
    echo "$2" >"$file"
    mount --bind "$file" "$1"
}

isolate() {
    mkdir -p "$STATE"/{covers,pki,nodes}
    # A disk that a test mounts then appears on the nodes.
    mount --make-rshared /
    mount -t tmpfs tmpfs /run
    # For a plain `ctr`.
    ln -s "$STATE/nodes/node/run/containerd" /run/containerd
    [ ! -e /etc/resolv.conf ] || cover /etc/resolv.conf "nameserver $CONTROL_IP"
    hostname control
    make_lan
    unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
}

make_credentials() {
    local token certificate=(openssl req -x509 -newkey rsa:2048 -nodes -days 30)
    "${certificate[@]}" -subj /CN=test-cluster -keyout ca.key -out ca.crt
    "${certificate[@]}" -subj /CN=kube-apiserver -keyout api.key -out api.crt -CA ca.crt -CAkey ca.key \
        -addext basicConstraints=CA:FALSE \
        -addext "subjectAltName=IP:$CONTROL_IP,IP:$API_SERVICE_IP,DNS:kubernetes.default.svc"
    openssl genrsa -out accounts.key 2048
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >tokens.csv
    kubectl config set-cluster test --server="https://$CONTROL_HOST:6443" --certificate-authority=ca.crt --embed-certs
    kubectl config set-credentials admin --token="$token"
    kubectl config set-context test --cluster=test --user=admin
    kubectl config use-context test
}

start_control_plane() {
    daemon etcd --data-dir "$STATE/etcd" --unsafe-no-fsync
    daemon kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address="$CONTROL_IP" \
        --tls-cert-file=api.crt --tls-private-key-file=api.key --token-auth-file=tokens.csv --authorization-mode=RBAC \
        --service-cluster-ip-range="$SERVICE_CIDR" --kubelet-preferred-address-types=InternalIP \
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
# Fission's integration suite downloads examples from this host, and its runner serves stand-ins for them.
raw.githubusercontent.com {
    hosts /dev/null {
        $CONTROL_IP raw.githubusercontent.com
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

# start_kube_proxy NODE
start_kube_proxy() {
    daemon kube-proxy --kubeconfig="$KUBECONFIG" --hostname-override="$1" --cluster-cidr="$CLUSTER_CIDR" --oom-score-adj=0 \
        --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
}

start_gitea() {
    export GITEA_WORK_DIR=$STATE/gitea
    mkdir -p "$GITEA_WORK_DIR/custom/conf"
    cat >"$GITEA_WORK_DIR/custom/conf/app.ini" <<INI
I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
ROOT_URL = http://$CONTROL_HOST:3000/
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
    within 60 busybox wget -qO- "http://$CONTROL_HOST:3000/api/healthz"
    touch "$GITEA_WORK_DIR/ready"
}

run_control() {
    isolate
    cd "$STATE/pki" || exit
    make_credentials
    start_control_plane
    # So that tests can call Services. It has to pass for some node.
    start_kube_proxy node
    start_gitea
    wait
}
