#!/bin/sh
# The lab's pod network: a veth pair and a route for each pod. Also stands in for the loopback plugin.
set -e
cat >/dev/null
[ "$CNI_COMMAND" = ADD ] || exit 0
inside() { nsenter --net="$CNI_NETNS" ip "$@"; }
inside link set lo up
[ "$CNI_IFNAME" != lo ] || { echo '{"cniVersion": "0.3.1"}'; exit 0; }
number=2
until mkdir "/run/rootport-lab/pod$number" 2>/dev/null; do number=$((number + 1)); done
address=198.19.255.$number
ip link add "pod$number" type veth peer name "$CNI_IFNAME" netns "$CNI_NETNS"
ip address add 198.19.255.1 peer "$address" dev "pod$number"
ip link set "pod$number" up
inside address add "$address" peer 198.19.255.1 dev "$CNI_IFNAME"
inside link set "$CNI_IFNAME" up
inside route add default via 198.19.255.1
echo "{\"cniVersion\": \"1.0.0\", \"interfaces\": [{\"name\": \"$CNI_IFNAME\", \"sandbox\": \"$CNI_NETNS\"}],"
echo "\"ips\": [{\"address\": \"$address/32\", \"interface\": 0}]}"
