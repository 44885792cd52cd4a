#!/usr/bin/env bats
# The machine's Node, as a service that nobody prepared for profiling.
#
# packages: nodejs:node python3
# bats file_tags=serial

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/stacks
load ../e2e/lib/runtimes
load ../workloads/js/common

setup() {
    [ "$(uname -m)" = x86_64 ] || skip "V8 is followed only on x86-64"
    need_command node
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_spawned
}

# has_run_for PID TIME: in hundredths of a second.
has_run_for() {
    [ "$(awk '{ print $14 }' "/proc/$1/stat")" -ge "$2" ]
}

is_listed() {
    control --status | grep -E "^Followed: Node\.js [0-9]+ \(V8 [0-9.]+\) in .*\b$1\b"
}

@test "every kind of call gives the true stack, compiled and interpreted" {
    check_node node
}

@test "so it does in Sparkplug's code" {
    check_stacks node "$(sparkplug_at_most node)" --always-sparkplug
    assert_callers ';JS:toJSON ' ';JS:through_native .*;v8::internal::JsonStringif[^;]*;.*;JS:toJSON ' 95
}

@test "the daemon follows a running service, and gives its shares, lines and inlined functions" {
    need_root
    spawn node "$KNOWN" shares 60
    local service=$SPAWNED
    wait_until has_run_for "$service" 50
    start_daemon --callgraph
    wait_until is_followed "$service"
    wait_until is_listed "$service"
    assert_equal "$(runtime_status "$service" | jq -s length)" 1
    wait_until has_run_for "$service" $(($(awk '{ print $14 }' "/proc/$service/stat") + 100))
    checked control --dump
    fold_session --inline "tgid:$service"
    assert_between "$(share ';JS:(heavy|light) ' ';JS:heavy ')" 65 85 "the share of heavy"
    assert_callers ';JS:burn ' ';JS:shares [^;]*;JS:(heavy|light) [^;]*;JS:burn ' 95
    assert_equal "$(opreport --session-dir "$SESSION" --inline -gd -i 'JS:burn *' "tgid:$service" |
        awk '/^ .*known.js:/ { print $2, $4 }' | sort -n | tail -n 1 | sed 's/.*://')" \
        "$(line_of "$KNOWN" "the hot line")"
}

@test "a worker thread has its stacks, from a heap of its own" {
    profile_stacks -g node "$(sparkplug_at_most node)" "$KNOWN" worker 0.6
    assert_known_stacks heavy light
}

@test "the perf map and the jitdump give the same stacks, with no doubled frames" {
    profile_stacks --jit -g node --no-turbo-inlining "$KNOWN" "$ALL_CASES" 0.2
    assert_known_stacks heavy pick through_native objects young
    assert_between "$(share 'JS:' '(JS:[^;]*;)\1')" 0 0 "the share with a doubled frame"
    assert_equal "$(report_json | jq '[.rows[] | select(.image == "[jit]" and (.symbol | test("burn /")))] | length')" 1
}

@test "functions that are freed, and whose addresses are reused, never get another's name" {
    local tier
    for tier in --opt --no-opt --jitless; do
        profile_stacks -g node $tier --expose-gc "$WORKLOADS/jit/churn.js" 1
        # The workload gives its thread the name of the function that runs.
        opreport --session-dir "$SESSION" --format=jsonl |
            jq -r '"\(.comm);\(.stack | join(";")) \(.samples)"' >"$FOLDED"
        assert_callers ';JS:made_' '^(made_[0-9]+);.*;JS:\1 ' 99.5
    done
}

@test "an ordinary user's operf follows that user's Node" {
    need_root
    [ "$(cat /proc/sys/kernel/perf_event_paranoid)" -le 2 ] || skip "users may not sample here"
    share_tmpdir
    mkdir -m 777 open
    cp -r "$OP_BUILD/bin" "$OP_BUILD/lib" "$KNOWN" .
    SESSION=$PWD/open/session
    as_nobody bin/operf -d "$SESSION" -g node --no-turbo-inlining known.js shares 0.8
    fold_session
    # On a busy machine, the first samples may come before Node is followed. They lack their callers.
    LEAST_TRUE=80 assert_known_stacks heavy light
}
