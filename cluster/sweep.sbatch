#!/usr/bin/env bash
# One sweep on a Ray cluster that lasts as long as this allocation. After `make setup`, from the checkout:
#   sbatch cluster/sweep.sbatch cluster/experiments/cifar100-split-lenet.yaml [--set KEY=VALUE]...
# A job that is requeued or submitted again goes on from the store.
#SBATCH --job-name=halrp
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --mem=48G
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

export PATH="$SLURM_SUBMIT_DIR/.venv/bin:$PATH"
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_AUTH_MODE=token
# The token travels in the environment only, where other users cannot read it.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN

# Without this file, a Ray head asks cloud metadata addresses where it runs.
[ -e ~/ray_bootstrap_config.yaml ] || echo '{}' > ~/ray_bootstrap_config.yaml

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
head_ip=$(getent ahostsv4 "$head" | awk 'NR == 1 { print $1 }')
port=$((20000 + SLURM_JOB_ID % 10000))
export RAY_ADDRESS="$head_ip:$port"
# Ray sizes its object store by the node's memory, of which the job may have a small part. 0 stands for all of it.
resources=(--num-cpus="$SLURM_CPUS_PER_TASK")
if ((${SLURM_MEM_PER_NODE:-0} > 0)); then
  resources+=(--object-store-memory=$((SLURM_MEM_PER_NODE * 1024 * 1024 / 4)))
fi
trap 'jobs -p | xargs -r kill' EXIT

srun --nodes=1 --ntasks=1 --nodelist="$head" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  ray start --head --node-ip-address="$head_ip" --port="$port" --include-dashboard=false \
  "${resources[@]}" --temp-dir="/tmp/ray-$SLURM_JOB_ID" --block &
timeout 300 bash -c 'until ray status > /dev/null 2>&1; do sleep 2; done'

if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  srun --nodes="$others" --ntasks="$others" --exclude="$head" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    ray start --address="$RAY_ADDRESS" "${resources[@]}" --block &
fi

# Slurm runs this script on the first node. The other nodes get trials as they join.
python -m pipeline.sweep "$@" &
driver=$!

# Slurm kills all that is left once this script ends. So on a signal it stays until the driver has cleaned up.
trap 'kill "$driver" || true; wait "$driver"; exit' TERM HUP
wait "$driver"
