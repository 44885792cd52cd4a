#!/usr/bin/env bats
# The heap over other allocators, in C++ and Python, without root, and under the system's daemon.
# packages: g++ musl-tools:musl-gcc libjemalloc2 libtcmalloc-minimal4 python3
# bats file_tags=serial
# shellcheck disable=SC2154 # run sets $stderr

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/heap

setup_file() {
    cd "$BATS_FILE_TMPDIR" || return
    local sources=$WORKLOADS/heap
    cc -O1 -w -D_GNU_SOURCE -pthread -fno-omit-frame-pointer -o known "$sources/known.c"
    musl-gcc -O1 -w -D_GNU_SOURCE -o known_musl "$sources/known.c"
    c++ -O1 -fPIC -c "$sources/known.cc"
    c++ -o known_cxx known.o
    c++ -shared -o plugin.so known.o
    cc -o host "$sources/host.c"
    cc -O1 -o mixed "$sources/mixed.c"
    cc -O1 -pthread -o threads "$sources/threads.c"
    cc -O1 -o service "$sources/service.c"
    cc -O2 -o server "$WORKLOADS/recipes/server.c"
}

setup() {
    need_heap
    cd "$BATS_FILE_TMPDIR" || return
}

teardown() {
    end_spawned
}

assert_known_c() {
    assert_equal "$(mebibytes '^(leak|gone)_' event:heap)" "$KNOWN_C_LEAKS"
    assert_equal "$(mebibytes ^gone_ event:alloc)" "$KNOWN_C_FREES"
}

assert_known_cxx() {
    assert_equal "$(mebibytes '^(leak|gone)_' event:heap)" "$KNOWN_CXX_LEAKS"
    assert_equal "$(mebibytes ^gone_ event:alloc)" "gone_by_delete 4"
}

check_allocator() {
    ALLOCATOR=$(cc -print-file-name="$1")
    [ -e "$ALLOCATOR" ] || skip "$1 is not installed"
    record_heap -- ./known
    assert_lacks "$output" "$(./known)" # The program has kept its allocator.
    assert_known_c
    record_heap -g -- ./known_cxx
    assert_known_cxx
}

@test "C++'s operators, in a program and in the plugin of a C program" {
    record_heap -- ./known_cxx
    assert_equal "$output" $'handler\nthrown\nnull'
    assert_known_cxx
    record_heap -g -- ./host ./plugin.so
    assert_known_cxx
}

@test "over jemalloc" {
    check_allocator libjemalloc.so.2
}

@test "over tcmalloc" {
    check_allocator libtcmalloc_minimal.so.4
}

@test "over musl" {
    record_heap -g -- ./known_musl
    assert_known_c
}

@test "frame pointers give the stack from the caller on" {
    record_heap --callgraph=fp -- ./known
    assert_known_c
    checked opreport --session-dir "$SESSION" event:heap --format=folded | grep ';main;leak_calloc 2097152$'
}

@test "a command keeps its leaks when the whole system is recorded" {
    need_root
    record_heap -s -- ./known
    assert_equal "$(mebibytes ^leak_ event:heap comm:known)" "$KNOWN_C_LEAKS"
}

@test "an ordinary user gets the same" {
    need_root
    [ "$(cat /proc/sys/kernel/perf_event_paranoid)" -le 2 ] || skip "users may not profile here"
    share_tmpdir
    cd "$BATS_TEST_TMPDIR"
    mkdir bin lib
    cp "$OP_BUILD/bin/operf" "$BATS_FILE_TMPDIR/known" bin
    cp "$OP_BUILD/lib/oprofiled-loader" "$HEAP_LIBRARY" lib
    chmod -R a+rX .
    install -do 65534 "$SESSION"
    as_nobody bin/operf -d "$SESSION" -g --heap bin/known
    assert_known_c
}

# The margin is five standard errors. The benchmark counts how often 10% is met.
@test "small blocks of sites that take turns add up to their true bytes" {
    record_heap -- ./mixed
    weight() { checked report_json "$1" | jq '.rows[] | select(.symbol == "allocate") | .weight / 1e6'; }
    assert_between "$(weight event:heap)" 172 228 "the live megabytes"
    assert_between "$(weight event:alloc)" 580 620 "the allocated megabytes"
}

@test "threads that resize and free each other's blocks while they fork leave no false leak" {
    record_heap -- ./threads
    assert_equal "$(mebibytes '^(leak|swap)' event:heap)" "leak 4"
    assert_between "$(samples_of swap event:alloc)" 300 6000 "the samples"
}

@test "a hot loop gets few samples, and still its true bytes" {
    record_heap -- ./mixed loop 4000 5000000
    row=$(checked report_json event:alloc | jq '.rows[0]')
    assert_between "$(jq '.weight / 1e9' <<<"$row")" 18 22 "the gigabytes"
    assert_between "$(jq .samples <<<"$row")" 800 3000 "the samples"
}

@test "frees that the kernel had no room for are told of" {
    cd "$BATS_TEST_TMPDIR"
    start_service
    start_daemon --pid "$SERVICE" --events heap
    order m
    control --dump
    kill -STOP "$DAEMON"
    order F
    kill -CONT "$DAEMON"
    run -0 --separate-stderr report_json event:heap
    assert_contains "$stderr" "event:heap may show false leaks, because records of frees were lost"
    stop_daemon
}

@test "the manual's commands find who grows in a process without the library" {
    need_root
    cd "$BATS_TEST_TMPDIR"
    spawn "$BATS_FILE_TMPDIR/server" slowly
    local command count=0
    while read -r command; do
        PID=$SPAWNED bash -c "${command/sleep 10/sleep 1}" 3>&-
        checked opreport --inclusive --format=json |
            jq -e 'any(.rows[]; .symbol == "handle_request" and .inclusive_percent > 80)'
        count=$((count + 1))
    done < <(grep '^operf .*"[$]PID"' "$OP_SOURCE/doc/heap.md")
    assert_equal $count 2
}

@test "the system's daemon sees any copy of the library, with Python's frames, until the exit" {
    need_root
    cd "$BATS_TEST_TMPDIR"
    cp "$HEAP_LIBRARY" copy.so
    start_daemon --events heap -g
    cat >keep.py <<'END'
import time
def keep_buffer():
    kept.append(bytearray(1 << 20))
kept = []
while len(kept) < 200:
    keep_buffer()
    time.sleep(0.1)
END
    spawn env "LD_PRELOAD=$PWD/copy.so" /usr/bin/python3 keep.py
    local python=$SPAWNED
    wait_until has_samples keep_buffer 3 event:heap --frames=source "tgid:$python"

    # The names must outlast the segment in which the blocks were allocated.
    kill -STOP "$python"
    control --dump
    before=$(mebibytes keep_buffer event:heap --frames=source "tgid:$python")
    kill -HUP "$DAEMON"
    wait_until test -e "$SESSION/samples/current/0000000002.opseg"
    control --dump
    rm "$SESSION/samples/current/0000000001".*
    assert_equal "$(mebibytes keep_buffer event:heap --frames=source "tgid:$python")" "$before"

    kill -KILL "$python"
    wait "$python" || true
    assert_no_samples event:heap "tgid:$python"
    stop_daemon
}
