#!/bin/bash
# Runs its arguments once per task, as one distributed launch, and requeues itself when time runs out.
#   sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 slurm/job.sbatch pdeherd pretrain recipe=herd_2d
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
MASTER_ADDR=$(scontrol show node "$head" | sed -n 's/.*NodeAddr=\([^ ]*\).*/\1/p')
export MASTER_ADDR
export MASTER_PORT=$((20000 + (SLURM_JOB_ID * 7 + ${SLURM_RESTART_COUNT:-0}) % 10000))
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}

# On USR1 or TERM the ranks agree on a step, save, and exit with 75.
warned=0 ending=0
trap 'warned=1; scancel --signal=USR1 "$SLURM_JOB_ID"' USR1
# TERM reaches this shell when Slurm ends the job itself: it requeues a pre-empted job, and not a cancelled one.
trap 'ending=1' TERM

# --wait: ranks that outlive the first to exit are ended after a minute, so a dead rank cannot hang the job.
srun --cpus-per-task="$OMP_NUM_THREADS" --wait=60 -- "$@" &
step=$!
while true; do
  wait "$step"
  status=$?
  kill -0 "$step" 2>/dev/null || break # a trap also makes `wait` return
done

if ((status != 0 && !ending && (warned || status == 75))); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
