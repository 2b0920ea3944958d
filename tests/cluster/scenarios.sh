# shellcheck shell=bash
# Each scenario runs in an empty folder, and fails at its first failing command.

app=$SCRATCH/collective
fixtures=${root:?}/target/fixtures

eventually() {
    local _
    for _ in {1..300}; do
        "$@" && return
        sleep 0.1
    done
    echo "This never held: $*" && false
}

# Where a marked line of the program is.
at() { echo "collective.cpp:$(grep -n "// @$1\$" "$root/fixtures/host/collective.cpp" | cut -d: -f1)"; }

# Usage: exits STATUS COMMAND...   What it prints is kept for `says`.
exits() {
    local status=0
    "${@:2}" >said 2>&1 || status=$?
    cat said
    [ "$status" = "$1" ] || { echo "The status of $2 is $status, not $1." && false; }
}

says() {
    local pattern
    for pattern; do grep -q -e "$pattern" said || { echo "It does not say: $pattern" && return 1; }; done
}

is_idle() { [ "$(sinfo --noheader --states=idle --format=%D)" = 3 ]; }
are_waiting() { [ "$(grep -sc waiting printed)" = "$1" ]; }

mpirun_kills_the_others() {
    exits 1 mpirun -n 3 cudap triage --report reports/ -- "$app" fault 1
    exits 1 cudap triage reports
    says '1 cause in 3 reports' 'first to fail was rank 1 ' 'Illegal address in write_at' \
        "Ranks 0, 2 were in .*MPI_Allreduce.*, called by reduce at $(at reduce)"
}

# Starts a node's sshd, which has users and keys of its own, and adds it to ssh_config. Usage: start_sshd NODE PORT
start_sshd() {
    echo 'root:*:::::::' >"$1.shadow"
    printf '%s\n' "root:x:0:0::$PWD:/bin/sh" 'sshd:*:65534:65534::/:/bin/false' >"$1.passwd"
    printf '%s\n' "ListenAddress 127.0.0.1:$2" "HostKey $PWD/key" "AuthorizedKeysFile $PWD/key.pub" \
        'AuthenticationMethods publickey' 'StrictModes no' 'PidFile none' >"$1.conf"
    printf '%s\n' "Host $1" 'HostName 127.0.0.1' "Port $2" "HostKeyAlias $1" "IdentityFile $PWD/key" 'IdentitiesOnly yes' \
        'IdentityAgent none' "UserKnownHostsFile $PWD/known_hosts" 'BatchMode yes' >>ssh_config
    echo "$1 $(cat key.pub)" >>known_hosts
    unshare --uts --mount sh -ec "hostname $1; mount --bind $1.passwd /etc/passwd; mount --bind $1.shadow /etc/shadow
        mount -t tmpfs none /run; mkdir /run/sshd; exec /usr/sbin/sshd -D -e -f $PWD/$1.conf" 2>"$1.log" &
    eventually grep -qs listening "$1.log"
    ssh -F ssh_config "$1" true || { cat "$1.log" && false; }
}

mpirun_reaches_nodes_over_ssh() {
    ssh-keygen -q -t ed25519 -N '' -f key
    start_sshd node2 7022
    start_sshd node3 7023
    exits 1 mpirun --mca plm_rsh_args "-F $PWD/ssh_config" --mca plm_rsh_no_tree_spawn 1 --host node2:2,node3:2 \
        --mca orte_tmpdir_base "$TMPDIR" -x LD_LIBRARY_PATH -x STAND_IN_RECORDING \
        "$CUDAP" triage --report reports/ -- "$app" fault 3
    exits 1 cudap triage reports
    says '1 cause in 4 reports' 'first to fail was rank 3 on node3' "Ranks 0-2 were in .*MPI_Allreduce.*$(at reduce)"
    ls reports/node2-rank0-*.json reports/node3-rank2-*.json
}

srun_reruns_and_is_cancelled() {
    local launch=(srun --mpi=pmix --nodes=3 --ntasks=4 --distribution=cyclic cudap triage --report reports/ -- "$app")
    exits 0 "${launch[@]}" none 0
    "${launch[@]}" late 2 >printed &
    eventually are_waiting 4
    scancel --me
    wait || true
    eventually is_idle
    ls reports/node1-rank0-*.json reports/node2-rank1-*.json reports/node3-rank2-*.json
    exits 2 cudap triage reports
    says '8 reports' 'Run 1 (job [0-9]*\.0), from .*: 4 of 4 ranks succeeded' 'Run 2 .*: 0 of 4' \
        "Ranks 0-1, 3 of run 2 .* were in .*MPI_Allreduce.*$(at reduce)" "Rank 2 of run 2 .* was in .*load_batch at $(at load)"
}

# It takes over a minute, and so runs only when it is named.
srun_runs_out_of_time() {
    srun --mpi=pmix --nodes=3 --ntasks=4 --time=1 cudap triage --report reports/ -- "$app" late 3 2>said || true
    says 'DUE TO TIME LIMIT'
    eventually is_idle
    exits 2 cudap triage reports
    says "Ranks 0-2 were in .*MPI_Allreduce.*$(at reduce)" "Rank 3 was in .*load_batch at $(at load)"
}

# Submits a batch script, and sets `job` once that many ranks are waiting. Usage: submit RANKS SCRIPT
submit() {
    job=$(sbatch --parsable --nodes=3 --ntasks=4 --output=printed --wrap="$2")
    eventually are_waiting "$1"
}

has_only_its_own_steps() { [ "$(squeue --noheader --steps --jobs="$job" --format=%j | sort | xargs)" = 'batch sh' ]; }

step_of_cudap() { squeue --noheader --steps --jobs="$job" --format='%i %j' | sed -n 's/ cudap$//p'; }

# Whether the four ranks run, with no debugger.
ranks_run_alone() {
    local ranks
    mapfile -t ranks < <(grep -lsx 'Name:.collective' /proc/[0-9]*/status)
    [ ${#ranks[@]} = 4 ] && [ "$(cat "${ranks[@]}" | grep -c -e '^State:.[RS]' -e '^TracerPid:.0$')" = 8 ]
}

a_running_job_is_looked_at() {
    submit 4 "srun --mpi=pmix --distribution=cyclic sh -c '$app late 2; true'"
    for _ in 1 2; do
        exits 1 cudap triage --job "$job" --stall 0.5
        says "Hang in MPI_Allreduce at $(at reduce): ranks 0-1, 3 have waited at least .* for rank 2, which is in .*load_batch"
        says '4 reports' "Ranks 0-1, 3 were in .*MPI_Allreduce.*$(at reduce)" "Rank 2 was in .*load_batch at $(at load)"
    done
    exits 1 cudap triage --job "$job" --stall 0.5 --save dumps --report all.json
    says 'In ranks 0-3: No dump was saved, since the GPU was not being debugged'
    exits 1 cudap triage all.json
    says '4 reports'
    exits 0 cudap debug --job "$job" --rank 2 --batch -ex bt -ex 'frame 2' -ex 'print rank'
    says "load_batch .*$(at load)" '^[$]1 = 2$'
    echo 'quit 7' | exits 7 cudap debug --job "$job" --rank 0
    # script gives it a terminal.
    (eventually grep -qs '(cudap)' typescript && printf 'print 6 * 7\nquit\n') |
        exits 0 script --quiet --flush --return --command "cudap debug --job $job --rank 1"
    says '= .*42'
    exits 2 cudap debug --job "$job" --rank 4 --batch
    says 'has rank 4'
    eventually has_only_its_own_steps
    eventually ranks_run_alone
}

# A rank that polls calls sched_yield all the time, and would die of a breakpoint that was left there.
a_rank_outlives_its_debugger() {
    submit 4 "srun --mpi=pmix --distribution=cyclic sh -c '$app late 2; true'"
    local signal commands=(-ex 'break sched_yield' -ex 'ignore 1 1000000000' -ex 'echo running' -ex continue)
    local debug=(cudap debug --job "$job" --rank 1 "${commands[@]}")
    for signal in INT TERM KILL terminal scancel; do
        rm -f said
        case $signal in
        terminal) script --quiet --flush --command "${debug[*]@Q}" < <(sleep 60) >said & ;;
        *) setsid "${debug[@]}" --batch >said & ;;
        esac
        eventually grep -qs '^running' said
        sleep 0.5
        case $signal in
        terminal) kill -KILL $! ;;
        scancel) scancel "$(step_of_cudap)" ;;
        *) kill -$signal -- -$! ;;
        esac
        wait $! || [ $signal != INT ]
        eventually has_only_its_own_steps
        eventually ranks_run_alone
    done
}

# Whether the code of some rank differs from the program's file.
has_trap() {
    local status range offset start
    while read -r status; do
        read -r range _ offset _ < <(grep " r-xp .*$app" "${status%/*}/maps")
        start=$((0x${range%-*}))
        # With --silent, cmp would go by the size of that file, which is 0.
        cmp --bytes=$((0x${range#*-} - start)) "${status%/*}/mem" "$app" "$start" $((0x$offset)) >/dev/null || return 0
    done < <(grep -lsx 'Name:.collective' /proc/[0-9]*/status)
    false
}

# cudap times a wait by a trap where the call returns.
ranks_outlive_a_cancelled_triage() {
    submit 4 "srun --mpi=pmix --distribution=cyclic sh -c '$app late 2; true'"
    cudap triage --job "$job" --stall 1h >said 2>&1 &
    eventually has_trap
    scancel "$(step_of_cudap)"
    wait $! || true
    eventually has_only_its_own_steps
    eventually ranks_run_alone
    ! has_trap
}

ranks_under_cudap_are_reached_through_it() {
    STAND_IN_RECORDING=$root/fixtures/recordings/faults-hang.json.xz \
        submit 3 "mpirun cudap triage --report reports/ -- sh -c '$app fault 3; true'"
    eventually exits 1 cudap triage --job "$job"
    says '1 cause in 4 reports' 'Hang in hang: 127 threads' 'In  *rank 3 on node3' \
        "Ranks 0-2 were in .*MPI_Allreduce.*$(at reduce)"
    exits 0 cudap debug --job "$job" --rank 3 --batch -ex 'cuda why'
    says 'Hang in hang: 127 threads'
    # This one has not started CUDA, and its debugger is cut off.
    cudap debug --job "$job" --rank 1 --batch -ex 'break sched_yield' -ex 'ignore 1 1000000000' -ex 'echo running' \
        -ex continue >said &
    eventually grep -qs '^running' said
    scancel "$(step_of_cudap)"
    wait $! || true
    eventually exits 0 cudap debug --job "$job" --rank 1 --batch -ex bt -ex 'info breakpoints'
    says "reduce .*$(at reduce)" 'no breakpoints'
    exits 2 cudap triage reports
    says 'In ranks 0-3: The run has no last report'
}

a_job_that_cannot_be_looked_at_is_explained() {
    exits 2 cudap triage --job 999
    says 'does not list job 999'
    exits 2 cudap triage --job "$(sbatch --parsable --hold --wrap=true)"
    says 'is not running: its state is PENDING'
    exits 2 cudap debug --rank 0 --job "$(sbatch --parsable --hold --uid=nobody --wrap=true)"
    says 'belongs to nobody'
    scancel --user=nobody

    job=$(sbatch --parsable --array=1-2 --output=printed --open-mode=append --wrap='echo waiting; sleep 60')
    eventually are_waiting 2
    exits 2 cudap triage --job "$job"
    says "several parts.*${job}_1"
    exits 2 cudap triage --job "${job}_1"
    says "Job ${job}_1 has no rank"
    mkdir own
    exits 2 unshare --mount sh -c "mount -t tmpfs none own && cp $CUDAP own && own/cudap debug --job ${job}_1 --rank 0"
    says '1 of 1 node gave no full answer.*own/cudap: No such file'
    mkdir few && ln -s "$(command -v squeue)" few/
    exits 2 env PATH="$PWD/few" "$CUDAP" triage --job "${job}_1"
    says 'Cannot run srun'
}

srun_profiles() {
    # shellcheck disable=SC2016
    LD_LIBRARY_PATH=$fixtures/pretend exits 0 srun --nodes=3 cudap profile --output traces/ -- \
        sh -c 'exec "$0" "$((SLURM_PROCID * 10 + 1))"' "$fixtures/pretender"
    exits 0 cudap profile --open traces
    says '3 ranks ran .* on 3 machines' 'rank 2 on node3' ' 33 .* in rank 0 .* in rank 2  scale'
}
