# The test cluster's nodes. Sourced by tests/cluster.
# Each has its own kubelet, containerd, network, mounts and processes, inside the control plane's namespaces, from where
# these functions are called.
# shellcheck shell=bash

has_node() { [ -e "$STATE/nodes/$1/pid" ]; }
need_node() { has_node "$1" || die "the cluster has no node named '$1'"; }

# ctr_on NODE ARGUMENT...
ctr_on() {
    ctr --address "$STATE/nodes/$1/run/containerd/containerd.sock" --namespace k8s.io "${@:2}"
}

isolate_node() {
    mkdir -p cni var-log var-cni /var/lib/cni
    mount --bind run /run
    mount --bind var-log /var/log
    mount --bind var-cni /var/lib/cni
    # crun takes cgroups of version 1 or of version 2, but not both at once.
    if mountpoint --quiet /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi
    mount --make-rshared /
    # These belong to the whole machine. The kubelet leaves them alone if they look as it wants them.
    cover /proc/sys/vm/overcommit_memory 1
    cover /proc/sys/vm/panic_on_oom 0
    cover /proc/sys/kernel/panic 10
    cover /proc/sys/kernel/panic_on_oops 1
    cover /proc/sys/kernel/keys/root_maxkeys 1000000
    cover /proc/sys/kernel/keys/root_maxbytes 25000000
    hostname "$1"
    configure_node_network "$1"
}

# restrict_oom_score_adj and KubeletInUserNamespace let it run without CAP_SYS_RESOURCE.
# crun starts a container with a fraction of runc's CPU. In-place resizing is off because it panics without cgroupsPerQOS.
configure_kubelet() {
    cat >cni/pods.conflist <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "$(pod_cidr "$1")"}}]}
JSON
    cat >containerd.toml <<TOML
version = 2
root = "$PWD/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "meitner.local/busybox:dev"
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$PWD/cni" }
disable_apparmor = true
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { BinaryName = "crun" }
TOML
    # Where a test starts a registry for the nodes, with no TLS. containerd cannot read an IPv6 address in this place.
    [ "$FAMILY" = 6 ] || cat >>containerd.toml <<TOML
[plugins."io.containerd.grpc.v1.cri".registry.mirrors."$CONTROL_HOST:5002"]
endpoint = ["http://$CONTROL_HOST:5002"]
TOML
    cat >kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
clusterDNS: ["$CONTROL_IP"]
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
}

# A later node starts with the first one's images.
copy_images() {
    local images
    mapfile -t images < <(ctr_on node images list --quiet | grep -v '^sha256:')
    ctr_on node images export - "${images[@]}" | ctr_on "$1" images import -
}

# Waits for `up --policies`, which may come at any time.
enforce_policies() {
    until [ -e "$STATE/policies" ]; do sleep 2; done
    daemon kube-router --kubeconfig="$KUBECONFIG" --hostname-override="$1" --run-firewall --run-router=false \
        --run-service-proxy=false --enable-cni=false --service-cluster-ip-range="$SERVICE_CIDR" \
        --enable-ipv4=$((FAMILY == 4)) --enable-ipv6=$((FAMILY == 6))
}

# The node's first process.
# shellcheck disable=SC2034
run_node() {
    LOG=$STATE/log/$1 HOSTNAME=$1
    cd "$STATE/nodes/$1" || exit
    isolate_node "$1"
    configure_kubelet "$1"
    daemon containerd --config containerd.toml
    within 60 ctr_on "$1" version
    [ "$1" = node ] || copy_images "$1"
    daemon kubelet --kubeconfig="$KUBECONFIG" --config=kubelet.yaml --root-dir="$PWD/kubelet" --cert-dir=. \
        --node-ip="$(node_ip "$1")"
    start_kube_proxy "$1"
    enforce_policies "$1"
    wait
}

add_node_to_cluster() {
    local directory=$STATE/nodes/$1
    say "Starting the node $1"
    mkdir -p "$directory/run" "$STATE/log/$1"
    mount -t tmpfs tmpfs "$directory/run"
    make_node_network "$1"
    setsid nsenter --net="/run/netns/$1" unshare --mount --propagation slave --uts --pid --fork --mount-proc \
        --kill-child "$SELF" run-node "$1" >"$STATE/log/$1/start" 2>&1 </dev/null &
    echo $! >"$directory/pid"
}

# containerd makes these in the machine's own hierarchy, where another test cluster has its own.
remove_cgroups() {
    local container
    for container in "$STATE/nodes/$1"/containerd/io.containerd.runtime.v2.task/k8s.io/*; do
        [ -e "$container" ] || continue
        rmdir /sys/fs/cgroup/{,*/}k8s.io/"${container##*/}" 2>/dev/null || true
    done
}

remove_node_from_cluster() {
    local directory=$STATE/nodes/$1 first
    say "Removing the node $1"
    if first=$(pgrep -P "$(cat "$directory/pid")"); then
        kill -KILL "$first"
        within 60 test ! -e "/proc/$first"
    fi
    kubectl delete node "$1" --ignore-not-found >/dev/null
    kubectl delete pods --all-namespaces --field-selector "spec.nodeName=$1" --force >/dev/null 2>&1
    remove_node_network "$1"
    remove_cgroups "$1"
    umount "$directory/run"
    rm -r "$directory"
}

is_schedulable() {
    kubectl wait --for=condition=Ready "node/$1" --timeout=1s &&
        [[ $(kubectl get node "$1" --output 'jsonpath={.spec.taints}') != *not-ready* ]]
}

# set_nodes COUNT: adds or removes nodes until there are that many.
set_nodes() {
    local node added=()
    for node in "${NODES[@]:0:$1}"; do
        if ! has_node "$node"; then
            add_node_to_cluster "$node"
            added+=("$node")
        fi
    done
    for node in "${NODES[@]:$1}"; do
        if has_node "$node"; then remove_node_from_cluster "$node"; fi
    done
    for node in "${added[@]}"; do
        within 300 is_schedulable "$node"
    done
}

# Reads an image's archive, and gives it to every node.
import_image() {
    local archive node
    archive=$(mktemp)
    cat >"$archive"
    for node in "${NODES[@]}"; do
        if has_node "$node"; then ctr_on "$node" images import "$archive" >/dev/null; fi
    done
    rm "$archive"
}
