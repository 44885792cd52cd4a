#!/usr/bin/env bats
# What is sampled: event lists, ophelp, and the choice of processes.
# bats file_tags=serial

load lib/common
load lib/daemon

setup_file() {
    cc -O1 -pthread -o "$BATS_FILE_TMPDIR/busy" "$WORKLOADS/kernel/busy.c"
    cc -O1 -pthread -o "$BATS_FILE_TMPDIR/short_threads" "$WORKLOADS/kernel/short_threads.c"
    cc -shared -fPIC -o "$BATS_FILE_TMPDIR/fake_pmu.so" "$WORKLOADS/kernel/fake_pmu.c" -ldl
}

setup() {
    need_root
    PATH=$BATS_FILE_TMPDIR:$PATH
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_spawned
    [ -z "${CGROUP:-}" ] || rmdir "$CGROUP"
}

# with_pmu KIND COMMAND...: fake_pmu.c describes the kinds.
with_pmu() {
    FAKE_PMU=$1 LD_PRELOAD=$BATS_FILE_TMPDIR/fake_pmu.so \
        ASAN_OPTIONS=${ASAN_OPTIONS:-}:verify_asan_link_order=0 "${@:2}"
}

# with_hybrid hybrid|offline COMMAND...: also shows the command a /sys with two kinds of core.
with_hybrid() {
    mkdir -p devices/cpu_{core,atom}
    touch devices/cpu_{core,atom}/perf_event_mux_interval_ms # later versions of libpfm4 look for it
    echo 4 >devices/cpu_core/type
    echo 0 >devices/cpu_core/cpus
    echo 1000 >devices/cpu_atom/type
    if [ "$1" = hybrid ]; then echo "1-$(($(nproc --all) - 1))"; fi >devices/cpu_atom/cpus
    with_pmu "$1" unshare --mount sh -c \
        'mount --bind devices /sys/bus/event_source/devices && exec "$@"' - "${@:2}"
}

need_two_cpus() {
    taskset -c 0 taskset -c 1 true || skip "needs CPUs 0 and 1"
    unshare --mount true || skip "no mount namespace can be made here"
}

# milliseconds_in SYMBOL [SPECIFICATION...]: its weight, for an event that counts nanoseconds.
milliseconds_in() {
    report_json "${@:2}" | jq --arg name "$1" '[.rows[] | select(.symbol == $name) | .weight] | add / 1e6'
}

event_names() {
    report_json | jq -r '[.events[].name] | join(" ")'
}

@test "two events at once are not mixed" {
    start_daemon --events cpu-clock,page-faults:1:0:0:1
    spawn busy faults 2000
    wait "$SPAWNED"
    assert_equal "$(samples_of touch_pages event:page-faults "tgid:$SPAWNED")" 2000
    spawn busy spin 0.3
    wait "$SPAWNED"
    assert_between "$(samples_of spin event:cpu-clock "tgid:$SPAWNED")" 200 600
    assert_between "$(samples_of spin event:page-faults "tgid:$SPAWNED")" 0 3
}

@test "a count is a period, and wins over --frequency" {
    operf -d "$SESSION" --frequency 5000 --events page-faults:10 busy faults 2000
    assert_between "$(samples_of touch_pages)" 197 203
    assert_equal "$(report_json | jq '.rows[0] | .weight / .samples')" 10
}

@test ":u and :k split user and kernel code" {
    operf -d "$SESSION" --events cpu-clock:u,task-clock:k sh -c 'busy spin 0.1; busy kernel 0.1'
    assert_equal "$(samples_where '.kind == "kernel"' event:cpu-clock)" 0
    assert_equal "$(samples_where '.kind == "user"' event:task-clock)" 0
    has_samples spin 50 event:cpu-clock
    assert_between "$(samples_where '.kind == "kernel"' event:task-clock)" 50 1000
}

@test "without a PMU, the old daemon's cycles event becomes cpu-clock, with a notice" {
    run -0 with_pmu none operf -d "$SESSION" --events CPU_CLK_UNHALTED:0x3c:0:2000000:0:1:1, busy spin 0.2
    assert_contains "$output" "CPU_CLK_UNHALTED is sampled as cpu-clock, every"
    assert_equal "$(event_names)" cpu-clock
    assert_between "$(samples_of spin)" 60 1000
}

@test "a cycle counter that never interrupts gives way to cpu-clock, with a notice" {
    run -0 with_pmu mute operf -d "$SESSION" busy spin 0.1
    assert_contains "$output" "never interrupts"
    assert_equal "$(event_names)" cpu-clock
    has_samples spin 50
}

@test "with a PMU the default is cycles, and OProfile's, perf's and raw names all open" {
    with_pmu working operf -d "$SESSION" busy spin 0.1
    assert_equal "$(event_names)" cycles
    with_pmu working operf -d "$SESSION" --events inst_retired:1000000,branch-misses,r01c2 busy spin 0.1
    assert_equal "$(event_names)" "INST_RETIRED branch-misses r01c2"
    has_samples spin 50 event:INST_RETIRED
}

@test "the weights of an event that shares its counter are scaled" {
    run -0 with_pmu shared operf -d "$SESSION" --events instructions:500000,cpu-clock busy spin 0.2
    assert_contains "$output" "its weights are scaled estimates"
    assert_between "$(milliseconds_in spin event:instructions)" 150 300
    assert_between "$(milliseconds_in spin event:cpu-clock)" 150 300
    with_pmu shared operf -d "$SESSION" -s --events instructions:500000 busy spin 0.2
    assert_between "$(milliseconds_in spin "$BATS_FILE_TMPDIR/busy")" 150 300
    assert_contains "$(opreport --session-dir "$SESSION" 2>&1)" "instructions had a hardware counter for only"
}

@test "on a hybrid CPU, generic and raw events are sampled on both kinds of core" {
    need_two_cpus
    run -0 with_hybrid hybrid operf -d "$SESSION" --events cycles,r01c2 \
        sh -c 'taskset -c 0 busy spin 0.05; taskset -c 1 busy spin 0.05'
    assert_contains "$output" "r01c2 is sampled on every kind of core"
    local selection
    for selection in event:{cycles,r01c2}" cpu:"{0,1}; do
        # shellcheck disable=SC2086
        has_samples spin 25 $selection
    done
}

@test "a native event that one kind of core lacks says so, also in reports" {
    need_two_cpus
    grep -q 'define HAVE_LIBPFM' "$OP_BUILD/config.h" && [ "$(uname -m)" = x86_64 ] ||
        skip "this build has no libpfm4 with x86 tables"
    LIBPFM_FORCE_PMU=skl run -0 with_hybrid hybrid operf -d "$SESSION" \
        --events MEM_LOAD_RETIRED.L1_MISS taskset -c 0 busy spin 0.05
    assert_contains "$output" "MEM_LOAD_RETIRED.L1_MISS is sampled on only 1 of"
    assert_contains "$(opreport --session-dir "$SESSION" 2>&1)" "on only 1 of"
}

@test "a hybrid CPU with a core offline is sampled on the others" {
    need_two_cpus
    with_hybrid offline taskset -c 0 operf -d "$SESSION" busy spin 0.05
    assert_equal "$(event_names)" cycles
    has_samples spin 25
}

@test "threads that are shorter than a period are sampled, and other programs are not" {
    spawn busy spin 60
    operf -d "$SESSION" --events cpu-clock short_threads in-threads 1500
    assert_between "$(milliseconds_in job)" 300 700
    assert_equal "$(samples_of spin)" 0
}

@test "advice names only what can help" {
    run -0 operf -d "$SESSION" --events major-faults:1000000 true
    assert_contains "$output" "lower the event's COUNT"
    assert_lacks "$output" --frequency
    run -0 operf -d "$SESSION" --frequency 1 --events cpu-clock true
    assert_contains "$output" "raise --frequency"
    # The recorder is stopped while its command fills the ring.
    # shellcheck disable=SC2016
    run -0 operf -d "$SESSION" --events page-faults:1 sh -c \
        'kill -STOP $PPID; busy faults 200000; kill -CONT $PPID; busy faults 1000'
    assert_contains "$output" "raise the event's COUNT"
    assert_lacks "$output" --frequency
    run -1 with_pmu none operf -d "$SESSION" --events page-fualts true
    assert_lacks "$output" PMU
    run -1 with_pmu none operf -d "$SESSION" --events MEM_LOAD_RETIRED.L1_MISS true
    assert_contains "$output" PMU
}

@test "an event that cannot be sampled is one line that names it, and no daemon is left" {
    local event
    for event in no-such-event instructions cpu-clock:soon page-faults:1:7 context-switches:u; do
        run -1 with_pmu none oprofiled --session-dir "$SESSION" --events "$event"
        assert_equal "${#lines[@]}" 1
        assert_contains "$output" "event ${event%%:*}"
        [ ! -e "$SESSION/lock" ]
    done
}

@test "all that ophelp lists can be sampled, and it lists only what opens" {
    local names
    names=$(with_pmu none ophelp --format=json | jq -r '[.events[].name] | join(",")')
    assert_contains "$names" cpu-clock
    assert_lacks "$names" cycles
    operf -d "$SESSION" --events "$names" true
    assert_equal "$(with_pmu mute ophelp -d)" cpu-clock
    assert_equal "$(with_pmu working ophelp -d)" cycles
    run -0 with_pmu working ophelp MISSES
    assert_contains "$output" branch-misses
    assert_lacks "$output" L1-dcache-load-misses
    assert_lacks "$output" cpu-clock
    run -1 ophelp no-such-event
}

@test "--pid takes all threads and later children, nothing else, and ends with them" {
    spawn busy spin 60
    spawn busy family 0.2 gate >ready
    local family=$SPAWNED
    wait_until test -s ready
    start_daemon --pid "$family"
    touch gate
    wait "$family" "$DAEMON"
    assert_share early_thread 23 43
    assert_share late_thread 23 43
    assert_share late_child 23 43
    assert_equal "$(samples_of spin)" 0
}

@test "--pid takes the children and grandchildren that already exist" {
    spawn sh -c 'sh -c "busy spin 0.2 gate; :"; :' >ready
    wait_until test -s ready
    start_daemon --pid "$SPAWNED"
    touch gate
    wait "$DAEMON"
    assert_between "$(samples_of spin)" 140 300
}

@test "a --pid that does not exist is named" {
    run -1 oprofiled --foreground --session-dir "$SESSION" --pid 99999999
    assert_contains "$output" "99999999"
}

@test "--cgroup takes those in it, even if they joined later" {
    local hierarchy
    hierarchy=$(findmnt -nfo TARGET -t cgroup -O perf_event || findmnt -nfo TARGET -t cgroup2) &&
        mkdir "$hierarchy/oprofiled-test-$$" || skip "no cgroup can be made here"
    CGROUP=$hierarchy/oprofiled-test-$$
    spawn busy family 60
    start_daemon --cgroup "oprofiled-test-$$"
    spawn busy spin 0.2 gate
    echo "$SPAWNED" >"$CGROUP/cgroup.procs"
    touch gate
    wait "$SPAWNED"
    assert_share spin 80 100
    assert_equal "$(samples_of early_thread)" 0

    run -1 oprofiled --foreground --session-dir other --cgroup no/such/group
    assert_contains "$output" "cannot open cgroup no/such/group"
}

@test "a low soft limit on descriptors is raised" {
    (ulimit -Sn 24 && operf -d "$SESSION" --events cpu-clock,task-clock,faults,cs busy spin 0.1)
    has_samples spin 50 event:task-clock
}

@test "a hard limit on descriptors that a user cannot raise is named" {
    [ "$(cat /proc/sys/kernel/perf_event_paranoid)" -le 2 ] || skip "users may not profile here"
    share_tmpdir
    chmod a+w .
    cp "$OP_BUILD/bin/operf" "$OP_BUILD/lib/oprofiled-loader" .
    run -1 as_nobody prlimit --nofile=32 ./operf -d "$SESSION" --events "$(seq -s, -f faults:%g 32)" true
    assert_contains "$output" "ulimit -Hn"
}
