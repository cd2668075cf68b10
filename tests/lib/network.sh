# The test cluster's network. Sourced by tests/cluster.
# shellcheck shell=bash
#
# One bridge, `lan`, joins the control plane and the nodes. Each node has a network of its own for its pods, and
# everyone has a route to it. Nobody has a default route, so nothing leaves the cluster.

NODES=(node node-2 node-3)

# Sets the addresses of the cluster in $STATE. The two formats take a node's number.
# shellcheck disable=SC2034
read_addresses() {
    if [ -e "$STATE/ipv6" ]; then
        FAMILY=6 CONTROL_IP=fd00:10:244::1 CONTROL_HOST="[fd00:10:244::1]" LAN_BITS=64 CLUSTER_CIDR=fd00:10:244::/56
        SERVICE_CIDR=fd00:10:96::/112 API_SERVICE_IP=fd00:10:96::1
        NODE_IP_FORMAT=fd00:10:244::1%d POD_CIDR_FORMAT=fd00:10:244:%d::/64
    else
        FAMILY=4 CONTROL_IP=10.244.0.1 CONTROL_HOST=10.244.0.1 LAN_BITS=24 CLUSTER_CIDR=10.244.0.0/16
        SERVICE_CIDR=10.96.0.0/16 API_SERVICE_IP=10.96.0.1
        NODE_IP_FORMAT=10.244.0.1%d POD_CIDR_FORMAT=10.244.%d.0/20
    fi
}

node_number() { if [ "$1" = node ]; then echo 1; else echo "${1#node-}"; fi; }
node_mac() { echo "02:00:0a:f4:00:1$(node_number "$1")"; }
# shellcheck disable=SC2059
node_ip() { printf "$NODE_IP_FORMAT" "$(node_number "$1")"; }
# shellcheck disable=SC2059
pod_cidr() { printf "$POD_CIDR_FORMAT" $((16 * $(node_number "$1"))); }

# join_lan DEVICE ADDRESS: gives the device its address, and routes to Services and to the other nodes' pods.
join_lan() {
    local other
    sysctl -qw "net.ipv6.conf.$1.accept_dad=0"
    ip link set lo up
    ip link set "$1" up
    ip address add "$2/$LAN_BITS" dev "$1"
    ip route add "$SERVICE_CIDR" dev "$1"
    for other in "${NODES[@]}"; do
        [ "$(node_ip "$other")" != "$2" ] || continue
        # With a fixed neighbour, a lost node is silent, as in a cloud. Otherwise callers would soon get "no route to host".
        ip neighbour add "$(node_ip "$other")" lladdr "$(node_mac "$other")" dev "$1" nud permanent
        ip route add "$(pod_cidr "$other")" via "$(node_ip "$other")"
    done
}

make_lan() {
    # With no address of its own, a bridge takes a port's, and changes it as ports come and go.
    ip link add lan address 02:00:0a:f4:00:01 type bridge mcast_snooping 0
    # What one node sends to another is none of the control plane's business.
    sysctl -qw net.bridge.bridge-nf-call-{iptables,ip6tables}=0
    join_lan lan "$CONTROL_IP"
}

# make_node_network NODE: a network namespace, and a cable to it, both with the node's name.
make_node_network() {
    ip netns add "$1"
    ip link add "$1" type veth peer name eth0 address "$(node_mac "$1")" netns "$1"
    ip link set "$1" master lan up
}

remove_node_network() {
    ip link delete "$1"
    ip netns delete "$1"
}

# Runs in the node's namespace.
configure_node_network() {
    sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 net.ipv6.conf.default.accept_dad=0 \
        net.bridge.bridge-nf-call-{iptables,ip6tables}=1
    join_lan eth0 "$(node_ip "$1")"
    ip link add cni0 address "02:00:0a:f4:01:1$(node_number "$1")" type bridge
}

# The node's processes run on, and reach each other.
cut_node() {
    need_node "$1"
    ip link set "$1" nomaster
}

mend_node() {
    need_node "$1"
    ip link set "$1" master lan
}
