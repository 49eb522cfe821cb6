#!/bin/bash
# One hpcmbh run on MPI ranks: a master, and a worker for each further task.
# `hpcmbh submit` fills in the settings. To use this file by hand, edit them, and then:
#     sbatch mpi.sbatch JOB -o RUN

# ---- settings
#SBATCH --job-name=hpcmbh
#SBATCH --ntasks=5
#SBATCH --signal=B:USR1@90
#SBATCH --requeue
#SBATCH --open-mode=append

# Set-up lines, such as `module load openmpi`, go here.
python=python3
arguments=("$@")
launcher=()    # empty: srun, with the plug-in that suits the MPI library
requeues=20
# ---- end of settings

export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1

if ((${#launcher[@]} == 0)); then
    library=$("$python" -c 'import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(MPI.Get_library_version().strip("\0"))' 2>/dev/null)
    launcher=(srun --kill-on-bad-exit)
    case $library in
        *CRAY*) ;;    # the site's default plug-in
        *"Open MPI"*) launcher+=(--mpi=pmix) ;;
        ?*) launcher+=(--mpi=pmi2) ;;    # MPICH, MVAPICH and Intel MPI
        *)
            if ((SLURM_JOB_NUM_NODES > 1)); then
                echo "no MPI library loads: load one in slurm.setup, or ask for one node" >&2
                exit 2
            fi
            echo "no MPI library loads, so this job uses local workers" >&2
            launcher=(srun --ntasks=1 --cpus-per-task="$SLURM_CPUS_ON_NODE")
            ;;
    esac
fi

# SLURM sends USR1 before the time limit, and TERM when it cancels or pre-empts the job.
warned=0 ended=0
"${launcher[@]}" "$python" -m hpcmbh run "${arguments[@]}" &
run=$!
trap 'warned=1; kill -USR1 $run' USR1
trap 'ended=1; kill -USR1 $run' TERM
while wait $run; status=$?; kill -0 $run 2>/dev/null; do :; done

# Status 75 means stopped and resumable. A warning in the first instant kills the run instead.
if ((status == 75 || (warned && status > 128))) && ((!ended)); then
    if ((${SLURM_RESTART_COUNT:-0} >= requeues)); then
        echo "requeued $requeues times and still not done; submit it again to go on" >&2
    elif [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) == RUNNING ]]; then
        scontrol requeue "$SLURM_JOB_ID"
    fi
fi
exit $status
