#!/bin/bash
# Activate rsic's Python environment, and submit this script from a folder that all nodes share:
#   sbatch [--nodes=N] [--gpus-per-node=N] --mem-per-cpu=4G cluster/slurm.sbatch SPEC [flags of rsic run]
# Shortly before its time limit the job requeues itself, and then resumes. See docs/deployment.md.
# The script requests no memory, because sbatch rejects a flag such as --mem if the script sets --mem-per-cpu.
#SBATCH --job-name=rsic
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -euo pipefail

# Without this limit, a job whose epoch takes longer than the time limit would be requeued forever.
MAX_REQUEUES=20
LOW_MB_PER_CPU=2000

fail() {
    echo "$*" >&2
    exit 2
}

# A site's default memory may be far too small, and the kernel kills processes without any message.
warn_of_little_memory() {
    local each=${SLURM_MEM_PER_CPU:-$((${SLURM_MEM_PER_NODE:-0} / SLURM_CPUS_ON_NODE))}
    ((each == 0 || each >= LOW_MB_PER_CPU)) ||
        echo "This job has $each MB for each CPU. If trials are killed, submit it with --mem-per-cpu=4G." >&2
}

# Where Slurm does not hide other jobs' GPUs, a job that requested no GPU would see all of them.
hide_unallocated_gpus() {
    ((${SLURM_GPUS_ON_NODE:-0})) || export CUDA_VISIBLE_DEVICES=
}

# Port 0 lets the kernel choose, since Ray's fixed ports would clash with another job's on the same node.
start_node() {
    exec ray start --block --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 "$@"
}

# shellcheck disable=SC2329  # srun calls it
start_worker() {
    local folder
    folder=$(mktemp -d /tmp/rsic.XXXXXX) || exit
    hide_unallocated_gpus
    trap : TERM  # Ray also receives the signal, and this shell must survive to clean up
    # Ray would size the object store by the node's memory, not by the job's.
    (start_node --address="$RAY_ADDRESS" --temp-dir="$folder" \
        --num-cpus="$SLURM_CPUS_ON_NODE" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" \
        --object-store-memory=$(((SLURM_CPUS_ON_NODE * 128 + ${SLURM_GPUS_ON_NODE:-0} * 1024) * 1024 ** 2))) >/dev/null
    rm -rf "$folder"
}

start_cluster() {
    local host port
    scratch=$(mktemp -d /tmp/rsic.XXXXXX)  # not $TMPDIR, which may be too long for a socket's path
    RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
    export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
    export AUTOSCALER_METRIC_PORT=0 DASHBOARD_METRIC_PORT=0

    # Another node resolves this node's address, because a node's own name often resolves to loopback.
    host=$(scontrol show node "$SLURMD_NODENAME" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
    host=$(srun --nodes=1 --ntasks=1 --exclude="$SLURMD_NODENAME" getent ahostsv4 "$host" | awk 'NR == 1 {print $1}')

    # Ray's client server can neither be turned off nor use port 0.
    port=$(python -c 'import socket, sys; print(socket.create_server((sys.argv[1], 0)).getsockname()[1])' "$host")

    # The head node queries cloud metadata addresses unless this file is in its home folder. It runs no trials.
    echo '{}' >"$scratch/ray_bootstrap_config.yaml"
    ln -s "$HOME/.aws" "$HOME/.cache" "$HOME/.local" "$scratch"
    HOME=$scratch start_node --head --node-ip-address="$host" --port=0 --ray-client-server-port="$port" \
        --include-dashboard=false --temp-dir="$scratch" --num-cpus=0 --num-gpus=0 \
        --object-store-memory=$((256 * 1024 ** 2)) >/dev/null &
    head=$!
    until [[ -s $scratch/ray_current_cluster ]]; do
        kill -0 "$head" 2>/dev/null || fail "Ray's head node did not start."
        sleep 1
    done
    RAY_ADDRESS=$(<"$scratch/ray_current_cluster")
    export RAY_ADDRESS

    export -f hide_unallocated_gpus start_node start_worker
    # A step with no CPU count gets all the job's CPUs on each node. With --exclusive, that is more than was requested.
    env -u SLURM_CPUS_PER_TASK -u SRUN_CPUS_PER_TASK -u SLURM_TRES_PER_TASK \
        srun --ntasks-per-node=1 --cpu-bind=none bash -c start_worker &
    workers=$!
    # rsic plans for the nodes that it finds, so all must have joined.
    timeout 300 python -c '
import sys, time, ray
ray.init(logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) <= int(sys.argv[1]):
    time.sleep(1)' "$SLURM_JOB_NUM_NODES" || fail "Not every node joined Ray at $RAY_ADDRESS."
}

stop_cluster() {
    # Signalling srun itself would kill its tasks before they had cleaned up.
    if [[ $workers ]]; then
        squeue --noheader --steps --jobs="$SLURM_JOB_ID" --format=%i | grep -E '\.[0-9]+$' |
            xargs -r scancel --signal=TERM || true
        wait "$workers" || true
    fi
    if [[ $head ]]; then
        kill "$head" 2>/dev/null || true
        wait "$head" || true
    fi
    [[ -z $scratch ]] || rm -rf "$scratch"
    workers='' head='' scratch=''
}

(($#)) || fail "Usage: sbatch cluster/slurm.sbatch SPEC [flags of rsic run]"
command -v rsic >/dev/null || fail "rsic is not on PATH. Activate its environment before sbatch."

# The run remembers the new keys that --fresh creates, so only the first attempt gets that flag.
restarts=${SLURM_RESTART_COUNT:-0}
arguments=()
for argument; do
    [[ $argument == --fresh && $restarts -gt 0 ]] || arguments+=("$argument")
done

export RSIC_STORE=${RSIC_STORE:-$PWD/rsic-store}
export RSIC_WORKERS=none  # an allocation never grows
unset RAY_ADDRESS  # sbatch copies this variable from the login shell
hide_unallocated_gpus
warn_of_little_memory

workers='' head='' scratch='' driver='' late=''
trap stop_cluster EXIT
trap 'late=yes; [[ -z $driver ]] || kill "$driver" 2>/dev/null || true' USR1
trap : TERM  # Slurm sends it to rsic too, which needs a moment to exit cleanly

if ((SLURM_JOB_NUM_NODES > 1)); then
    start_cluster
else
    arguments+=(--set "cpus=$SLURM_CPUS_ON_NODE")
fi

status=1
if [[ -z $late ]]; then
    rsic run "${arguments[@]}" &
    driver=$!
    # A trap ends `wait` early.
    while kill -0 "$driver" 2>/dev/null; do wait "$driver" || true; done
    wait "$driver" && status=0 || status=$?
    driver=''
fi
stop_cluster

if [[ $late && $status -ne 0 ]]; then
    ((restarts < MAX_REQUEUES)) ||
        fail "The job was requeued $restarts times. To resume, submit it again with a longer --time."
    echo "The time limit is near. The job will be requeued, and will then resume the run." >&2
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
