#!/bin/bash
# Runs an MPI job on two hosts that talk over TCP. The hosts are network namespaces that this
# script makes and removes; one virtual cable joins them, and they reach nothing else.
#
#     sudo env PATH="$PATH" examples/two-hosts.sh [COMMAND...]
#
# It needs Linux, iproute2 and MPICH's mpiexec. The default command is data_parallel.py.
set -euo pipefail

if [ "${1:-}" = --enter ]; then  # in the role of ssh: --enter NUMBER COMMAND
    exec ip netns exec "$HOSTS-$2" unshare --uts --ipc --mount sh -c \
        "hostname $HOSTS-$2 && mount -t tmpfs none /dev/shm && $3"
fi

export HOSTS=kusari-$$
self=$(realpath "$0") net=10.77.0 scratch=$(mktemp -d)
[ $# -gt 0 ] || set -- python "$(dirname "$self")/data_parallel.py" --out "$scratch"
trap 'for n in 1 2; do ip netns delete "$HOSTS-$n" || true; done; rm -r "$scratch"' EXIT

for n in 1 2; do ip netns add "$HOSTS-$n"; done
ip link add cable netns "$HOSTS-1" type veth peer name cable netns "$HOSTS-2"
for n in 1 2; do
    ip -n "$HOSTS-$n" address add "$net.$n/30" dev cable
    ip -n "$HOSTS-$n" link set cable up
    ip -n "$HOSTS-$n" link set lo up
done

cat > "$scratch/remote-shell" <<END
#!/bin/sh
host=\$1; shift
exec "$self" --enter "\${host##*.}" "\$*"
END
chmod +x "$scratch/remote-shell"

# MPICH reaches the network through UCX or libfabric; both are held to TCP on the cable.
export UCX_TLS=tcp,self UCX_NET_DEVICES=cable FI_PROVIDER=tcp FI_TCP_IFACE=cable
ip netns exec "$HOSTS-1" mpiexec -launcher rsh -launcher-exec "$scratch/remote-shell" \
    -iface cable -hosts "$net.1,$net.2" -n 2 "$@"

for way in rx tx; do
    bytes=$(ip netns exec "$HOSTS-2" cat "/sys/class/net/cable/statistics/${way}_bytes")
    echo "host 2, $way: $bytes bytes"
done
