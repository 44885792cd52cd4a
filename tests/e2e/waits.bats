#!/usr/bin/env bats
# The events off-cpu and wall, with BPF and without. recipes.bats has PostgreSQL's wait for a lock.
# packages: gcc jq libc6-dbg tmux util-linux
# shellcheck disable=SC2154 # run sets $stderr

load lib/common
load lib/daemon
load lib/runtimes
load lib/waits

setup_file() {
    build_waiter
}

setup() {
    need_bpf
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    tmux -S tmux.socket kill-server 2>/dev/null || true
    end_spawned
}

@test "each thread's wall time is its life, in the states and the functions that it had" {
    operf -d "$SESSION" -g --events wall waiter mixed 1 >lives 2>notices
    assert_lacks "$(cat notices)" "every context switch"
    assert_lives lives
    assert_between "$(seconds comm:long state:sleep stack:long_wait)" 0.99 "$(longest_life long lives)"
    assert_between "$(seconds comm:compete1,compete2 state:runnable stack:compete)" 0.8 5
    assert_between "$(percent_in 'clone3?;start_thread;live;' 'comm:nap,doze,work')" 90 100
    assert_equal "$(report_json | jq -c '[.events[] | .name, .unit]')" '["wall","nanoseconds"]'
    assert_equal "$(weight event:wall)" $(($(weight event:cpu-clock) + $(weight event:off-cpu)))
    assert_equal "$(weight event:cpu-clock)" "$(weight state:running)"
    assert_equal "$(opreport --session-dir "$SESSION" --format=jsonl | jq -s 'map(select(.state == "sleep").weight) | add')" \
        "$(weight state:sleep)"
    run -1 report_json event:wall,off-cpu
    assert_contains "$output" "cannot be shown beside"
}

@test "a deadlock from before the recording shows live, with whole stacks, in every second" {
    start_stuck waiter deadlock
    local stuck=$SPAWNED
    start_daemon --events wall --callgraph --pid "$stuck"
    tmux -S tmux.socket -f /dev/null new-session -d -x 120 -y 24 \
        "opreport --live --session-dir '$SESSION' stack:take_both" 3>&-
    shows_futex() { tmux -S tmux.socket capture-pane -p | grep -q 'waiter .*futex'; }
    wait_until shows_futex
    is_whole() { has_stack ";start_thread;backward;(descend;){11}take_both;.*futex"; }
    wait_until is_whole
    has_waited() { [ "$(weight stack:take_both)" -gt 4500000000 ]; }
    wait_until has_waited
    stop_daemon
    run -0 --separate-stderr opreport --session-dir "$SESSION" --timeline --slice 1s --format=json stack:take_both
    jq -e '[.rows[1:-1][].seconds] | length > 0 and min > 1.89 and max < 2.11' <<<"$output"
}

@test "without BPF, switch records give the same times, and /proc the threads that are blocked" {
    share_tmpdir
    chown nobody .
    cp -r "$OP_BUILD/bin" "$OP_BUILD/lib" .
    as_nobody --inh-caps=+perfmon,+ipc_lock --ambient-caps=+perfmon,+ipc_lock \
        bin/operf -d "$SESSION" -g --events wall waiter mixed 1 >lives 2>notices
    assert_contains "$(cat notices)" "a sample at every context switch"
    assert_lives lives
    assert_between "$(seconds comm:compete1,compete2 state:runnable stack:compete)" 0.8 5

    start_stuck waiter deadlock
    rm -r "$SESSION"
    operf -d "$SESSION" -g --events off-cpu --runtimes none -p "$SPAWNED" sleep 0.3
    has_stack ";start_thread;forward;take_both;"
    assert_between "$(seconds stack:forward)" 0.25 60
}

@test "what cannot be recorded is refused, with the reason" {
    run -1 operf -d "$SESSION" --events off-cpu --runtimes none -s true
    assert_contains "$output" "without BPF it works only on a command or with --pid"
    run -1 operf -d "$SESSION" --events off-cpu:100 true
    assert_contains "$output" "nanoseconds"
    run -1 operf -d "$SESSION" --events wall,off-cpu:1000000 true
    assert_contains "$output" "write cpu-clock,off-cpu:COUNT"
    [ "$(cat /proc/sys/kernel/perf_event_paranoid)" = 2 ] || return 0
    share_tmpdir
    chown nobody .
    cp -r "$OP_BUILD/bin" "$OP_BUILD/lib" .
    run -1 as_nobody bin/operf -d own --events wall true
    assert_contains "$output" "paranoid=2 forbids: run as root, or set it to 1"
}
