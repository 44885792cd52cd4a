#!/usr/bin/env bats
# Tracepoints and functions as events. Uprobes are set only in files of the test's own.
# packages: gcc g++ binutils jq procps python3
# bats file_tags=serial

load lib/common
load lib/daemon
load lib/probe
load lib/runtimes

GETSID=syscalls:sys_enter_getsid

setup_file() {
    cc -O2 -o "$BATS_FILE_TMPDIR/calls" "$WORKLOADS/events/calls.c"
}

setup() {
    need_tracepoints
    need_uprobes
    cd "$BATS_FILE_TMPDIR" || return
}

teardown() {
    end_spawned
}

# callers EVENT: the folded stacks that pass through ask(), from below main and without libc's name.
callers() {
    checked opreport --session-dir "$SESSION" --format=folded "event:$1" |
        sed -En 's/.*;main;(.*;ask)(;[_a-zA-Z]*(getsid))? /\1;\3 /p' | sort | xargs
}

hits_by_event() {
    checked report_json | jq -r '[.events[] | "\(.samples)/\(.weight) \(.unit)"] | join(", ")'
}

# without_tracefs COMMAND...: runs it where /sys/kernel/tracing is an empty folder.
without_tracefs() {
    unshare --mount sh -c 'mount -t tmpfs none /sys/kernel/tracing && exec "$@"' - "$@"
}

@test "each hit of a command and its children has its whole stack, without a mounted tracefs" {
    without_tracefs operf -d "$SESSION" --callgraph --events "${GETSID^^},raw_syscalls:sys_enter,uprobe:./calls:ask" ./calls
    assert_equal "$(callers $GETSID)" "often;ask;getsid 60 seldom;ask;getsid 20"
    assert_equal "$(callers raw_syscalls:sys_enter)" "often;ask;getsid 60 seldom;ask;getsid 20"
    assert_equal "$(callers uprobe:./calls:ask)" "often;ask; 60 seldom;ask; 20"
}

@test "without stacks a system call has its wrapper's name, and a hit counts once whatever it adds" {
    with_tracefs operf -d "$SESSION" --events 'raw_syscalls:sys_enter,sched:sched_stat_run*,sched:sched_process_fork' ./calls 5
    assert_equal "$(samples_where '.symbol | endswith("getsid")' event:raw_syscalls:sys_enter)" 80
    assert_equal "$(samples_where '.kind == "kernel"' event:sched:sched_process_fork)" 1
    run -0 --separate-stderr report_json event:sched:sched_stat_runtime
    jq -e '.lost == 0 and (.events[0] | .samples == .weight and .samples >= 5 and .samples < 1000)' <<<"$output"
}

@test "a function is probed in all of its overloads and clones, or by its signature" {
    g++ -O3 -o overloads "$WORKLOADS/events/overloads.cc"
    objcopy --only-keep-debug overloads overloads.debug
    objcopy --strip-all --add-gnu-debuglink=overloads.debug overloads
    operf -d "$SESSION" --events 'uprobe:./overloads:vm::run, uprobe:./overloads:vm::run(int, long), uprobe:overloads:vm::r*:2' \
        taskset -c 0 ./overloads
    assert_equal "$(hits_by_event)" "8/8 hits, 3/3 hits, 3/6 hits"
    assert_equal "$(checked ophelp uprobe:./overloads:RUN | awk 'NR > 1 { print $1 }')" uprobe:./overloads:vm::run
}

@test "the daemon leaves out its own system calls and calls, and those of its loader" {
    mkdir own
    cp "$(cc -print-file-name=libc.so.6)" own/
    LD_LIBRARY_PATH=$PWD/own start_daemon --events "syscalls:sys_enter_*poll,syscalls:sys_enter_pread64,$GETSID,uprobe:own/libc.so.6:malloc"
    LD_LIBRARY_PATH=$PWD/own ./calls
    wait_until report_json image:calls event:$GETSID
    local loaders
    loaders=$(pgrep -d, -P "$DAEMON")
    stop_daemon
    assert_equal "$(samples_where true image:calls event:$GETSID)" 80
    assert_no_samples "tgid:$DAEMON,$loaders"
}

@test "each hit in a script has the frames of its own thread, unless the event has a COUNT" {
    need_bpf
    need_command /usr/bin/python3
    cc -O2 -shared -fPIC -o "$BATS_TEST_TMPDIR/ask.so" -xc - <<<'#include <unistd.h>
        int ask(void) { return getsid(0) + 1; }'
    mkfifo "$BATS_TEST_TMPDIR/go"
    spawn /usr/bin/python3 -S "$WORKLOADS/events/calls.py" "$BATS_TEST_TMPDIR"/{ask.so,go}
    local script=$SPAWNED event
    start_daemon --callgraph --pid "$script" --events "$GETSID,uprobe:$BATS_TEST_TMPDIR/ask.so:ask"
    wait_until is_followed "$script"
    echo >"$BATS_TEST_TMPDIR/go"
    wait "$DAEMON"
    for event in $GETSID 'uprobe:*'; do
        fold_session --frames=source "event:$event"
        assert_equal "$(awk -F '[; ]' '{ sum[$(NF - 1)] += $NF } END { for (f in sum) print f, sum[f] }' "$FOLDED" |
            sort | xargs)" "often 60 seldom 20"
    done
    profile_stacks -g --events $GETSID:2 /usr/bin/python3 -S -c 'import os, time
for _ in range(50): time.sleep(0.01); os.getsid(0)'
    assert_contains "$(cat "$NOTICES")" "with a COUNT"
}

@test "a mistake gets the nearest names, or advice" {
    local event advice
    while IFS='|' read -r event advice; do
        run -1 operf -d "$SESSION" --events "$event" true
        assert_equal "${#lines[@]}" 1
        assert_contains "$output" "$advice"
    done <<'END'
sched:sched_swich|nearest: sched:sched_switch
shed:sched_switch|nearest: sched:sched_switch
sched_switch|nearest: sched:sched_switch
page-fault|nearest: page-faults
futx|syscalls:sys_enter_futex
tracepoint:sched:sched_swich|nearest: sched:sched_switch
kprobe:vfs_read|as in syscalls:sys_enter_read
syscalls:*|raw_syscalls:sys_enter is one event
sched:sched_switch:u|only in the kernel
syscalls:sys_enter_read:k|in user code
sched:sched_stat_runtime:9|give it no COUNT
uprobe:./calls:oftn|nearest: often
uprobe:./calls:sink|no function sink
uprobe:./calls:indirect|only chooses an implementation
uprobe:no-such-file:main|give its path
END
}

@test "ophelp lists and searches tracepoints" {
    run -0 --separate-stderr without_tracefs ophelp
    assert_contains "$output" "  sched:sched_switch "
    assert_equal "$(checked ophelp --format=json 'sched:*_SWITCH' | jq -c '[.tracepoints[].name]')" '["sched:sched_switch"]'
    run -1 ophelp sched_swich
    assert_contains "$output" "nearest: sched:sched_switch"
}

@test "an ordinary user is told how to get tracepoints, and then samples system calls" {
    [ "$(cat /proc/sys/kernel/perf_event_paranoid)" = 2 ] || skip "kernel.perf_event_paranoid is not 2"
    share_tmpdir
    cd "$BATS_TEST_TMPDIR"
    mkdir bin lib tracefs
    cp "$OP_BUILD/bin/operf" "$BATS_FILE_TMPDIR/calls" bin
    cp "$OP_BUILD/lib/oprofiled-loader" lib
    install -do 65534 "$SESSION"
    local operf=(setpriv --reuid=65534 --regid=65534 --clear-groups bin/operf -d "$SESSION" -g --events)
    run -1 without_tracefs "${operf[@]}" $GETSID bin/calls
    assert_contains "$output" 'use sudo, or have root open it to your group with "mount -t tracefs nodev'

    # The mode of the real one is the whole machine's, so a readable copy stands in for it.
    # shellcheck disable=SC2016 # the inner shell expands it
    with_tracefs bash -c 'cd /sys/kernel/tracing && cp --parents --no-preserve=mode available_events \
        events/{syscalls/sys_enter_getsid,sched/sched_switch}/id "$0"' "$PWD/tracefs"
    chmod -R a+rX .
    operf=(unshare --mount sh -c 'mount --bind tracefs /sys/kernel/tracing && exec "$@"' - "${operf[@]}")
    run -1 "${operf[@]}" sched:sched_switch bin/calls
    assert_contains "$output" "kernel.perf_event_paranoid=2 forbids: run as root, or set it to 1"
    run -1 "${operf[@]}" uprobe:bin/calls:ask bin/calls
    assert_contains "$output" "use sudo"
    "${operf[@]}" $GETSID bin/calls
    assert_equal "$(callers $GETSID)" "often;ask;getsid 60 seldom;ask;getsid 20"
}
