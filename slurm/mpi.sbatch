#!/bin/bash
# One hpcmbh run on MPI ranks: a master, and a worker for each further task.
# `hpcmbh submit` fills in the options and settings. By hand, edit them, and then:
#     sbatch mpi.sbatch JOB -o RUN

# ---- options
#SBATCH --job-name=hpcmbh
#SBATCH --ntasks=5
#SBATCH --signal=B:USR1@90
#SBATCH --requeue
#SBATCH --open-mode=append
# ---- end of options

# A warning during the set-up must not end this shell.
warned=0 ended=0
trap 'warned=1' USR1

# ---- settings
# Set-up lines, such as `module load openmpi`, go here.
python=python3
arguments=("$@")
launcher=()    # empty: srun, with the plug-in that suits the MPI library
requeues=20
least_seconds=0    # a warning that comes sooner is held back until then
# ---- end of settings

export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1
export SLURM_EXPORT_ENV=ALL    # or sbatch's --export would keep the set-up from srun's tasks

refuse() { echo "$*" >&2; exit 2; }

# Intel MPI reaches srun only through SLURM's own PMI library.
find_pmi_library() {
    local prefix file
    prefix=$(dirname "$(realpath "$(command -v srun)")")/..
    for file in "$prefix"/lib{64,,64/slurm,/slurm,/*-linux-gnu}/libpmi2.so{,.0}; do
        [[ ! -e $file ]] || { export I_MPI_PMI_LIBRARY=$file; return; }
    done
    refuse "Intel MPI needs SLURM's libpmi2.so: export I_MPI_PMI_LIBRARY in slurm.setup," \
        "or set slurm.launcher to mpiexec"
}

# Without the pmix plug-in, Open MPI's own launcher still finds the job's nodes.
find_open_mpirun() {
    local name
    for name in mpirun mpirun.openmpi; do
        [[ $("$name" --version 2>&1) != *open-mpi.org* ]] || { launcher=("$name"); return; }
    done
    refuse "srun has no pmix plug-in, and Open MPI's mpirun is not on the PATH: set slurm.launcher"
}

if ((${#launcher[@]} == 0)); then
    library=$("$python" -c 'import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(MPI.Get_library_version().strip("\0"))' 2>/dev/null) || true
    [[ $library != *Intel* || ${I_MPI_PMI_LIBRARY:-} ]] || find_pmi_library
    launcher=(srun --kill-on-bad-exit)
    if [[ -z $library ]]; then
        ((SLURM_JOB_NUM_NODES == 1)) ||
            refuse "no MPI library loads: load one in slurm.setup, or ask for one node"
        echo "no MPI library loads, so this job uses local workers" >&2
        launcher=(srun --ntasks=1 --cpus-per-task="$SLURM_CPUS_ON_NODE")
    elif [[ ${SLURM_MPI_TYPE:-} || $library == *CRAY* ]]; then
        :    # the plug-in that the user or the site has chosen
    elif [[ $library == *"Open MPI"* && $(srun --mpi=list 2>&1) != *pmix* ]]; then
        find_open_mpirun
    elif [[ $library == *"Open MPI"* || ${I_MPI_PMI_LIBRARY:-} == *libpmix* ]]; then
        launcher+=(--mpi=pmix)
    else
        launcher+=(--mpi=pmi2)    # MPICH, MVAPICH and Intel MPI
    fi
fi

"${launcher[@]}" "$python" -m hpcmbh run "${arguments[@]}" &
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
    elif [[ $(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%T) == RUNNING ]]; then
        scontrol requeue "$SLURM_JOB_ID"
    fi
fi
exit $status
