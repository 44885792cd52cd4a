#!/usr/bin/env bats
# libopheap.so, operf --heap, and the events alloc and heap. tests/slow/heap.bats has the other
# allocators, C++ and the accuracy.
# shellcheck disable=SC2154 # run sets $stderr

load lib/common
load lib/daemon
load lib/heap

setup_file() {
    cc -O1 -g -w -D_GNU_SOURCE -pthread -o "$BATS_FILE_TMPDIR/known" "$WORKLOADS/heap/known.c"
    cc -O1 -o "$BATS_FILE_TMPDIR/service" "$WORKLOADS/heap/service.c"
}

setup() {
    need_heap
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_spawned
}

@test "each C function's leak is named with its bytes and line, and no freed block is" {
    record_heap -g -- "$BATS_FILE_TMPDIR/known"
    assert_equal "$(mebibytes '^(leak|gone)_' event:heap)" "$KNOWN_C_LEAKS"
    assert_equal "$(mebibytes '^(leak|gone)_' event:alloc)" "$KNOWN_C_FREES"$'\n'"$KNOWN_C_LEAKS"

    line=$(grep -n 'the line of leak_malloc' "$WORKLOADS/heap/known.c" | cut -d: -f1)
    run -0 --separate-stderr opreport --session-dir "$SESSION" event:heap
    grep -A1 ' leak_malloc$' <<<"$output" | grep "known\.c:$line"
    run -0 --separate-stderr opreport --session-dir "$SESSION" event:heap --format=folded
    grep -E '^known;_start;.*;main;run_child;leak_in_child 11534336$' <<<"$output"
    assert_equal "$(checked report_json | jq -c '[.events[] | [.name, .unit]]')" \
        '[["alloc","bytes"],["heap","bytes"]]'
}

@test "a service's live heap is known for past times, across segments and a pause" {
    start_service
    start_daemon --pid "$SERVICE" --events heap -g
    order a
    control --dump
    earlier=$(date +%s.%N)
    kill -HUP "$DAEMON"
    wait_until test -e "$SESSION/samples/current/0000000002.opseg"
    order b
    control --stop
    order f
    control --start

    assert_equal "$(mebibytes ^site_ event:heap)" "site_b 3"
    assert_equal "$(mebibytes ^site_ event:heap --until "@$earlier")" "site_a 2"
    assert_equal "$(checked opreport --session-dir "$SESSION" event:heap --timeline --until "@$earlier" \
        -i site_a --format=json | jq '.rows[-1].weight')" $((2 << 20))
    assert_equal "$(mebibytes ^site_ event:alloc)" $'site_a 2\nsite_b 3'
    run -0 --separate-stderr report_json event:heap
    assert_contains "$stderr" "event:heap lacks the blocks that are older than the recording"
    assert_contains "$stderr" "event:heap lacks the blocks that were allocated while sampling was stopped"
    run -0 --separate-stderr report_json event:alloc
    assert_lacks "$stderr" "event:heap"
    stop_daemon
}

@test "a profile without the heap, and a wrong use of --heap, say what to do" {
    run -1 operf -d "$SESSION" --heap -p $$
    assert_contains "$output" "--events heap"
    run -1 operf -d "$SESSION" --events heap:4096 true
    assert_contains "$output" "write just heap"
    run -0 operf -d "$SESSION" --heap true
    assert_contains "$output" "check that the program is linked dynamically"
    run -1 operf -d first -e heap operf -d second -e heap operf -d third --heap true
    assert_contains "$output" "needs two of the CPU's four watchpoints"
    assert_contains "$(checked ophelp heap)" libopheap.so
    operf -d "$SESSION" --events page-faults:1 true
    run -1 report_json event:heap
    assert_contains "$output" "use operf --heap"
}
