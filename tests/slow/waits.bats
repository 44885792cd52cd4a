#!/usr/bin/env bats
# A rare wait, and waits for a real disk, for Python's GIL, in each runtime, and in a cgroup.
# packages: gcc jq python3 php-cli ruby nodejs:node default-jdk-headless:javac

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/runtimes
load ../e2e/lib/waits

setup_file() {
    build_waiter
}

setup() {
    need_bpf
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_spawned
    [ -z "${CGROUP:-}" ] || rmdir "$CGROUP"
}

@test "one wait of a second among 100,000 short ones is there, and the short ones too" {
    operf -d "$SESSION" -g --events off-cpu waiter rare >measured
    read -r switches waited <measured
    assert_between "$switches" 100000 1000000
    assert_between "$(seconds state:sleep stack:long_wait)" 0.99 "$(jq -n "$waited * 1.01")"
    assert_between "$(seconds stack:short_waits)" 0.02 200
    run -1 report_json event:wall
    assert_contains "$output" "recorded with --events wall"
}

@test "the time of synchronous writes is a wait for the disk, with BPF and without" {
    waiter disk probe || skip "this file system has no direct I/O"
    [[ $(findmnt -no SOURCE -T .) == /dev/* ]] || skip "the test's folder is on no disk"
    waited=$(operf -d "$SESSION" -g --events wall waiter disk file)
    assert_between "$(jq -n "$(seconds stack:write_through state:disk,runnable) / $waited")" 0.85 1.25
    assert_between "$(percent_in ';main;write_through;.*pwrite.*;vfs_write;' state:disk)" 80 100

    operf -d "$SESSION" -g --events wall --runtimes none waiter disk file
    assert_between "$(percent_in ';main;write_through;.*pwrite.*;vfs_write;' state:disk)" 80 100
}

@test "a Python thread that waits for the GIL shows in its own function, beside the one that holds it" {
    waited=$(operf -d "$SESSION" -g --events wall /usr/bin/python3 "$WORKLOADS/waits/gil.py" 50000000)
    local gil='stack:PyEval_RestoreThread,take_gil,*cond_timedwait*'
    folded "$gil" | grep -E ';<module>;serve;answer;.*cond_timedwait' >waits
    assert_between "$(awk -v waited="$waited" '{ sum += $NF } END { print sum / 1e6 / waited }' waits)" 0.85 1.1
    assert_between "$(percent_in ';hog' state:running)" 60 100
}

# assert_frames REGEX COMMAND...: the command says "stuck" and then waits for ever in that stack.
assert_frames() {
    start_stuck "${@:2}"
    local stuck=$SPAWNED
    start_daemon --events off-cpu --callgraph --pid "$stuck"
    wait_until has_stack "$1" state:sleep 2>/dev/null || fail "$(folded)"
    stop_daemon
}

@test "a blocked Python thread has its frames" {
    assert_frames ';<module>;take_twice;.*futex' /usr/bin/python3 "$WORKLOADS/waits/gil.py" stuck
}

@test "a blocked PHP thread has its frames" {
    assert_frames ';outer;inner;.*nanosleep' php -n -r \
        'function inner() { echo "stuck\n"; sleep(600); } function outer() { inner(); } outer();'
}

@test "a blocked Ruby thread has its frames" {
    assert_frames 'outer;[^;]*inner;.*futex|outer;[^;]*inner;.*poll' ruby --disable-gems -e \
        'def inner; puts "stuck"; STDOUT.flush; sleep 600; end; def outer; inner; end; outer'
}

@test "a blocked Node thread has its frames" {
    assert_frames ';JS:outer [^;]*;JS:inner .*futex' node -e '
        function inner() {
            require("fs").writeSync(1, "stuck\n");
            Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
        }
        function outer() { inner(); }
        outer();'
}

@test "a blocked Java thread has its frames" {
    javac -d . "$WORKLOADS/waits/Stuck.java"
    assert_frames 'Stuck.main[^;]*;void Stuck.inner.*futex' java Stuck
}

@test "a cgroup's threads count from their entry to their leaving, and not during a pause" {
    CGROUP=$(findmnt -nt cgroup2 -o TARGET | head -1)/oprofiled-waits-$$
    mkdir "$CGROUP" || { CGROUP='' && skip "no cgroup can be made here"; }
    start_stuck waiter idle 1
    local stuck=$SPAWNED
    start_daemon --events off-cpu --callgraph --cgroup "$CGROUP"
    sleep 1.5
    assert_no_samples
    control --dump
    local entered=$EPOCHREALTIME
    echo "$stuck" >"$CGROUP/cgroup.procs"
    wait_until has_stack ';idle;.*pause'
    control --stop
    local paused=$EPOCHREALTIME before
    before=$(seconds stack:idle)
    assert_between "$before" 0 "$(jq -n "$paused - $entered + 1")"
    sleep 1.1
    assert_equal "$(seconds stack:idle)" "$before"

    control --start
    # shellcheck disable=SC2016 # the inner shell expands these
    sh -c 'echo $$ >"$1/cgroup.procs" && exec waiter mixed 0.3' - "$CGROUP"
    assert_between "$(seconds state:sleep stack:doze)" 0.001 0.35
    has_grown() { [ "$(seconds stack:idle)" != "$before" ]; }
    wait_until has_grown
    echo "$stuck" >"$CGROUP/../cgroup.procs"
    has_settled() { before=$(seconds stack:idle) && sleep 0.2 && ! has_grown; }
    wait_until has_settled
    stop_daemon
}
