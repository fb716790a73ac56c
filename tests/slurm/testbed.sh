#!/usr/bin/env bash
# A real Slurm cluster on one Debian 12 machine, without systemd or cgroups. Needs root.
#
#   testbed.sh up              install what is missing and start the cluster (no-op when it is up)
#   testbed.sh run CMD...      run CMD on the login host, in the current directory
#   testbed.sh on HOST CMD...  run CMD on login or on a node, outside Slurm
#   testbed.sh down            stop the cluster and delete its state (no-op when it is down)
#
# The hosts login and node1 to node3 each have their own network, hostname, mount and PID
# namespaces, joined by a bridge on login. They have no route out and no DNS. The file system is
# shared, like NFS, except /run, /dev/shm and /var/tmp, which are local to each host.
# The nodes also share a second network, ib0, to which no name leads.
# Each node claims 8 CPUs, 16 GB and 2 fake GPUs. Partition "urgent" preempts "main" (the default).
# Those two have node1 and node2. Only partition "wide" has node3 too.
# Put `timeout` inside `run`: a signal sent to this script is not passed on to CMD.
# State and logs are in $SLURM_TESTBED_DIR; beds with different directories are independent.
set -euo pipefail

DIR=$(realpath -m "${SLURM_TESTBED_DIR:-/var/lib/slurm-testbed}")
NET=10.77.0
SECOND_NET=10.78.0
NODES=(node1 node2 node3)
PACKAGES=(slurmctld slurmd slurm-client munge iproute2 procps)
PATH=$PATH:/usr/sbin:/sbin

die() { echo "slurm-testbed: $*" >&2; exit 1; }

# A pid is recorded with its start time, so that a recycled pid is never taken for ours.
started_at() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | awk '$1 != "Z" {print $20}'; }

pid_of() { # HOST: print the pid of its init process; fail if it is not running
    local pid start
    [[ -f $DIR/$1.pid ]] && read -r pid start <"$DIR/$1.pid" &&
        [[ -n $start && $(started_at "$pid") == "$start" ]] && echo "$pid"
}

on() { # HOST CMD...
    local pid
    pid=$(pid_of "$1") || die "$1 is not running"
    nsenter --target "$pid" --net --uts --mount --pid -- "${@:2}"
}

daemon() { # HOST PROGRAM ARG...
    on "$1" env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin setsid -f "${@:2}" \
        </dev/null >>"$DIR/log/$1-$2.log" 2>&1 9>&-
}

await() { # WHAT CMD...
    local deadline=$((SECONDS + 60))
    until ("${@:2}") >/dev/null 2>&1; do
        ((SECONDS < deadline)) || die "timed out waiting for $1; see $DIR/log"
        sleep 0.2
    done
}

install_packages() {
    local p missing=()
    for p in "${PACKAGES[@]}"; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$p" 2>/dev/null) == installed ]] || missing+=("$p")
    done
    ((${#missing[@]})) || return 0
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -y -qq \
        --no-install-recommends "${missing[@]}" >/dev/null
}

write_config() {
    mkdir -p "$DIR"/{etc,log,munge,state,home}
    touch "$DIR/.slurm-testbed"
    (umask 077 && head -c 128 /dev/urandom >"$DIR/munge.key")
    printf '%s\n' "127.0.0.1 localhost" "$NET.1 login" "$NET.11 node1" "$NET.12 node2" "$NET.13 node3" \
        >"$DIR/hosts"
    echo "nameserver 127.0.0.1" >"$DIR/resolv.conf"
    # Without this file Ray asks cloud metadata servers where it runs, even with usage stats off.
    echo "{}" >"$DIR/home/ray_bootstrap_config.yaml"

    cat >"$DIR/etc/slurm.conf" <<CONF
ClusterName=testbed
SlurmctldHost=login
SlurmUser=root
StateSaveLocation=$DIR/state
SlurmdSpoolDir=/run/slurmd
# No cgroups, so CPU, memory and GPU limits are scheduled but not enforced.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
MailProg=/bin/true
# Believe the node lines below, not the hardware.
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1000
GresTypes=gpu
ReturnToService=2
# As at sites without a database, sacct does not work. Arrays are small, so that a sweep outgrows one.
AccountingStorageType=accounting_storage/none
MaxArraySize=3
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
# Without this, preemption sends only SIGTERM, which submitit ignores: no checkpoint.
SlurmctldParameters=preempt_send_user_signal
# Short waits. A requeued job is held for cred_expire; only backfill starts heterogeneous jobs.
AuthInfo=cred_expire=5
SchedulerParameters=sched_interval=1,bf_interval=1,batch_sched_delay=0
KillWait=5
NodeName=node[1-3] CPUs=8 RealMemory=16000 Gres=gpu:2
PartitionName=main Nodes=node[1-2] Default=YES PriorityTier=1
PartitionName=urgent Nodes=node[1-2] PriorityTier=2 PreemptMode=OFF
PartitionName=wide Nodes=ALL PriorityTier=1
CONF
    echo "Name=gpu File=/run/fakegpu[0-1]" >"$DIR/etc/gres.conf"
}

start_host() { # HOST: start its init, which holds the namespaces and reaps orphans
    # shellcheck disable=SC2016
    setsid -f unshare --net --uts --mount --pid --fork bash -euc '
        host=$1 dir=$2
        read -ra stat </proc/self/stat  # still the outer /proc, so this has the outer pid
        exec 3>"$dir/$host.pid"
        mount -t proc proc /proc
        hostname "$host"
        ip link set lo up
        for f in hosts resolv.conf; do mount --bind "$dir/$f" "/etc/$f"; done
        mount --bind "$dir/etc" /etc/slurm
        for d in /run /dev/shm /var/tmp; do mount -t tmpfs tmpfs "$d"; done
        chmod 755 /run
        mkdir /run/{munge,slurmd}
        mount --bind "$dir/munge" /run/munge
        for i in 0 1; do mknod "/run/fakegpu$i" c 1 3; done
        echo "${stat[0]} ${stat[21]}" >&3
        cd /
        while :; do sleep infinity & wait || true; done
    ' init "$1" "$DIR" </dev/null >>"$DIR/log/$1-init.log" 2>&1 9>&-
    await "host $1" pid_of "$1"
}

connect_hosts() { # INTERFACE NETWORK: join the nodes by a bridge on login
    local node i=11
    on login ip link add "br-$1" type bridge
    on login ip addr add "$2.1/24" dev "br-$1"
    on login ip link set "br-$1" up
    for node in "${NODES[@]}"; do
        nsenter --target "$(pid_of login)" --net \
            ip link add "$node-$1" type veth peer name "$1" netns "$(pid_of "$node")"
        on login ip link set "$node-$1" master "br-$1" up
        on "$node" ip addr add "$2.$((i++))/24" dev "$1"
        on "$node" ip link set "$1" up
    done
}

start_daemons() {
    local node
    daemon login munged --foreground --force --key-file="$DIR/munge.key" --seed-file=/run/munge/seed
    await munged on login munge -n
    daemon login slurmctld -D
    await slurmctld on login scontrol ping
    for node in "${NODES[@]}"; do daemon "$node" slurmd -D; done
    await "the nodes" nodes_ready
}

nodes_ready() {
    [[ $(on login sinfo -hN -p wide -o %t | grep -cxE 'idle|mix|alloc|comp') == "${#NODES[@]}" ]]
}

is_up() {
    local host
    for host in login "${NODES[@]}"; do pid_of "$host" >/dev/null || return 1; done
}

is_stopped() { ! pid_of "$1"; }

stop_hosts() { # Killing a host's init makes the kernel end every process of that host.
    local host pid
    for host in "${NODES[@]}" login; do
        pid=$(pid_of "$host") || continue
        kill -KILL "$pid"
        await "$host to stop" is_stopped "$host"
    done
}

down() {
    [[ -e $DIR/.slurm-testbed ]] || return 0
    stop_hosts
    rm -rf "$DIR"
}

up() {
    local host
    if is_up && nodes_ready 2>/dev/null; then return; fi
    down
    [[ -z $(ls -A "$DIR" 2>/dev/null) ]] || die "$DIR is not empty and is not a test bed"
    install_packages
    write_config
    trap stop_hosts EXIT # a failed start leaves its logs but no processes
    for host in login "${NODES[@]}"; do start_host "$host"; done
    connect_hosts eth0 "$NET"
    connect_hosts ib0 "$SECOND_NET"
    start_daemons
    trap - EXIT
}

run() { # HOME and the RAY_ settings keep Ray from calling out; jobs inherit them.
    is_up || die "not running; use 'up' first"
    exec nsenter --target "$(pid_of login)" --net --uts --mount --pid -- \
        env --chdir="$PWD" HOME="$DIR/home" \
        RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled "$@"
}

((EUID == 0)) || die "must be run as root"
case $DIR in /run/* | /dev/shm/* | /var/tmp/*) die "$DIR is not shared between the hosts" ;; esac
case ${1:-} in
up | down)
    exec 9<"${BASH_SOURCE[0]}" && flock 9 # one up or down at a time
    "$1"
    ;;
run) (($# > 1)) || die "run needs a command"; run "${@:2}" ;;
on) (($# > 2)) || die "on needs a host and a command"; on "${@:2}" ;;
*) die "usage: testbed.sh up | down | run CMD... | on HOST CMD..." ;;
esac
