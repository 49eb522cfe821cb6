#!/bin/bash
# An injection campaign as a job array, with no MPI. Each part analyses its share of the injections
# on local workers, and the part that ends last gathers them all into RUN/campaign.h5.
# `hpcmbh submit --array N` fills in the options and settings. By hand, edit them, and then:
#     sbatch array.sbatch JOB -o RUN

# ---- options
#SBATCH --job-name=hpcmbh
#SBATCH --array=0-3
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=1
#SBATCH --signal=B:USR1@90
#SBATCH --requeue
#SBATCH --open-mode=append
# ---- end of options

# A warning during the set-up must not end this shell.
warned=0 ended=0
trap 'warned=1' USR1

# ---- settings
# Set-up lines, such as `module load python`, go here.
python=python3
arguments=("$@")
parts=$SLURM_ARRAY_TASK_COUNT
requeues=20
least_seconds=0    # a warning that comes sooner is held back until then
# ---- end of settings

export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1
export SLURM_EXPORT_ENV=ALL    # or sbatch's --export would keep the set-up from srun's tasks
job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

srun --ntasks=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    "$python" -m hpcmbh run --part "$SLURM_ARRAY_TASK_ID/$parts" "${arguments[@]}" &
run=$!

# SLURM sends USR1 before the time limit, and TERM when it cancels or pre-empts the job.
pass_on() {
    { sleep $((SECONDS < least_seconds ? least_seconds - SECONDS : 0)) && kill -USR1 $run; } &
}
trap 'warned=1 woken=1; pass_on' USR1
trap 'ended=1 woken=1; kill -USR1 $run || true' TERM
((!warned)) || pass_on
while woken=0; wait $run; status=$?; ((woken)); do :; done

# Status 75 means stopped and resumable. A warning in the first instant kills the run instead.
# Any other status is final, and becomes the job's: 3 means that a check on the results failed.
if ((status == 75 || (warned && status > 128))) && ((!ended)); then
    if ((${SLURM_RESTART_COUNT:-0} >= requeues)); then
        echo "requeued $requeues times and still not done; submit it again to go on" >&2
    elif [[ $(squeue --noheader --jobs="$job" --format=%T) == RUNNING ]]; then
        scontrol requeue "$job"
    fi
fi
exit $status
