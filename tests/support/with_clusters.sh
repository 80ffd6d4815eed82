#!/usr/bin/env bash
# Runs a command beside a real Slurm and a real Ray, of two nodes each, and then stops both.
#   apt-get install --no-install-recommends slurmctld slurmd slurm-client munge iproute2
#   PATH=.venv/bin:$PATH tests/support/with_clusters.sh pytest tests/engines/test_{slurm,ray}.py
# It needs root. Everything runs in a network namespace that has only the loopback interface.
# CLUSTERS=slurm or CLUSTERS=ray starts only that one.
set -euo pipefail

# Slurm listens at the host's name, which only resolves if there is an address besides 127.0.0.1.
network='hostname localhost && ip link set lo up && ip address add 127.0.0.2/8 dev lo'
if [ -z "${IN_NAMESPACE:-}" ]; then
    IN_NAMESPACE=1 exec unshare --net --uts bash -c "$network"' && exec "$@"' - "$0" "$@"
fi
dir=$(mktemp -d /tmp/clusters.XXXX)  # Short, as it holds sockets.
started=()

stop() {
    if [ -n "${NLPTRIALS_TEST_SLURM:-}" ]; then
        scancel --quiet --user root || true
        wait_for queue_is_empty || true
    fi
    kill "${started[@]}" 2>/dev/null || true
    wait
    rm -rf "$dir"
}
trap stop EXIT

start() {
    "${@:2}" >"$dir/$1.log" 2>&1 &
    started+=($!)
}

wait_for() {
    for _ in $(seq 240); do
        "$@" 2>/dev/null && return
        sleep 0.5
    done
    echo "Gave up on: $*" >&2
    tail -n 20 "$dir"/*.log >&2
    return 1
}

queue_is_empty() { [ -z "$(squeue --noheader)" ]; }
nodes_are_idle() { [ "$(sinfo --noheader --states idle --format %D)" = 2 ]; }

start_slurm() {
    export SLURM_CONF="$dir/slurm.conf"
    mkdir "$dir/state"
    head -c 128 /dev/urandom >"$dir/munge.key"
    chmod 400 "$dir/munge.key"
    # A requeued job waits for its credential to expire. There is no accounting, and so no sacct.
    cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$dir/munge.socket,cred_expire=5
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmUser=root
StateSaveLocation=$dir/state
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdSpoolDir=$dir/spool-%n
SlurmdPidFile=$dir/slurmd-%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=16821 CPUs=2 RealMemory=8000
NodeName=node2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=16822 CPUs=2 RealMemory=8000
PartitionName=main Nodes=node1,node2 Default=YES State=UP PriorityTier=1
PartitionName=urgent Nodes=node1,node2 State=UP PriorityTier=2
CONF
    start munged munged --foreground --force --key-file "$dir/munge.key" \
        --socket "$dir/munge.socket" --pid-file "$dir/munged.pid" --seed-file "$dir/munged.seed"
    wait_for test -S "$dir/munge.socket"
    start slurmctld slurmctld -D
    start node1 slurmd -D -N node1
    start node2 slurmd -D -N node2
    wait_for nodes_are_idle
    export NLPTRIALS_TEST_SLURM="$SLURM_CONF"
}

start_ray() {
    export RAY_USAGE_STATS_ENABLED=0 RAY_TMPDIR="$dir" RAY_worker_niceness=0
    export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH="$dir/ray.token"
    head -c 32 /dev/urandom | sha256sum | cut -c -64 >"$RAY_AUTH_TOKEN_PATH"
    # Without this, Ray learns its own address by routing towards a public one.
    export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
    # Without this file it asks the clouds' metadata addresses, even with usage statistics off.
    echo "{}" >"$dir/ray_bootstrap_config.yaml"
    start ray env HOME="$dir" python -P "$(dirname "$0")/ray_nodes.py"
    export NLPTRIALS_TEST_RAY=127.0.0.1:16379 NLPTRIALS_TEST_RAY_PID=$!
    wait_for grep -q "^started" "$dir/ray.log"
}

for cluster in ${CLUSTERS:-slurm ray}; do "start_$cluster"; done
"$@"
