#!/usr/bin/env bats
# What the manual offers without root, run as a user who has no privilege at all.
#
# packages: linux-perf:perf

load lib/common
load lib/daemon

setup_file() {
    cc -O1 -g -pthread -o "$BATS_FILE_TMPDIR/busy" "$WORKLOADS/kernel/busy.c"
    cc -O1 -pthread -o "$BATS_FILE_TMPDIR/short_threads" "$WORKLOADS/kernel/short_threads.c"
    # The build may lie in a folder that other users cannot enter.
    mkdir "$BATS_FILE_TMPDIR/lib"
    cp -r "$OP_BUILD/bin" "$BATS_FILE_TMPDIR"
    find "$OP_BUILD/lib" -maxdepth 2 \( -name '*.so*' -o -name oprofiled-loader \) \
        -exec cp -Lft "$BATS_FILE_TMPDIR/lib" {} + 2>/dev/null || true
    chmod -R a+rX "$BATS_FILE_TMPDIR"
    chmod a+x "$(dirname "$BATS_FILE_TMPDIR")"
}

setup() {
    need_root
    [ "$(cat /proc/sys/kernel/perf_event_paranoid)" -le 2 ] || skip "users may not profile here"
    share_tmpdir
    PATH=$BATS_FILE_TMPDIR/bin:$BATS_FILE_TMPDIR:$PATH
    install -do 65534 "$BATS_TEST_TMPDIR/home"
    cd "$BATS_TEST_TMPDIR/home" || return
    export HOME=$PWD
    SESSION=$PWD/oprofile_data
}

teardown() {
    end_spawned
    [ ! -e "$SESSION/lock" ] || control --shutdown
}

# prints TEXT COMMAND...: as the user, the command succeeds and its results hold the text.
prints() {
    run -0 --separate-stderr as_nobody "${@:2}"
    assert_contains "$output" "$1"
}

@test "a user's library in a memfd is named" {
    local sources=$WORKLOADS/images
    cc -O1 -shared -fPIC -DSPIN=in_memfd -o plugin.so "$sources/spin.c"
    cc -O1 -pthread -o host "$sources/main.c" "$sources/spin.c"
    chmod a+rx plugin.so host
    as_nobody operf ./host memfd:plugin.so
    prints in_memfd opreport -l
}

@test "a user records stacks, and every tool reads the profile" {
    as_nobody operf --callgraph=fp --events cpu-clock,page-faults:1 busy spin 0.05
    prints spin opreport -l
    as_nobody operf --jit -g busy spin 0.1
    prints ";main;spin " opreport --format=folded
    prints main opreport --callgraph
    prints spin opreport -l session:previous event:cpu-clock
    local format
    prints "<html" opreport --format=html
    for format in json csv jsonl; do
        prints spin opreport -l "--format=$format"
    done
    as_nobody opreport --format=pprof -o profile.pb.gz
    assert_contains "$(zcat profile.pb.gz | strings)" spin
    prints spin opannotate --assembly
    as_nobody oparchive -o archive
    prints spin opreport -l archive:archive
}

@test "a user records, controls and inspects a running process of theirs" {
    spawn setpriv --reuid=65534 --regid=65534 --clear-groups busy spin 60
    local target=$SPAWNED
    wait_until grep -q busy "/proc/$target/comm"
    as_nobody operf -g -p "$target" sleep 0.2
    prints ";main;spin " opreport --format=folded
    as_nobody oprofiled --session-dir "$SESSION" --pid "$target" --callgraph
    as_nobody sh -c 'echo add_mapping jit 0x1000 0x2000 >oprofile_data/oprofiled.ipc'
    prints '"commands_accepted": ' opcontrol --session-dir "$SESSION" --dump --status --format=json
    as_nobody opcontrol --session-dir "$SESSION" --stop --save kept --shutdown
    prints spin opreport -l session:kept
    prints busy opresolve --pid "$target" --modules
    as_nobody opprobe list --pid "$target"
}

@test "the tools that record nothing need no privilege" {
    prints cpu-clock ophelp
    prints spin opresolve -e "$BATS_FILE_TMPDIR/busy" --symbol spin
    [ "$(uname -m)" != x86_64 ] || prints madvise optrace -o - busy faults 3
}

@test "a user imports their own perf.data" {
    need_command perf
    as_nobody perf record -q -N -e cpu-clock -o perf.data busy spin 0.1
    as_nobody opimport --session-dir "$SESSION" perf.data
    prints spin opreport -l
}

@test "a thread that starts and joins short threads or children keeps its samples" {
    # 800 jobs are 240 ms. With swapped events, at most a quarter of them would be sampled.
    local mode
    for mode in between-threads between-children; do
        as_nobody operf --events cpu-clock short_threads $mode 800
        assert_between "$(samples_of job)" 130 400 "the samples $mode"
    done
}

@test "CPU time that a user cannot sample gets a notice, from operf and in reports" {
    [ "$(cat /proc/sys/kernel/perf_event_paranoid)" -ge 1 ] || skip "users may sample whole CPUs"
    run -0 as_nobody operf --events cpu-clock sh -c 'busy spin 0.02; short_threads in-threads 500'
    assert_contains "$output" "the samples stand for"
    assert_contains "$(as_nobody opreport 2>&1)" "the samples stand for"
    run -0 as_nobody operf --events cpu-clock busy spin 0.2
    assert_lacks "$output$(as_nobody opreport 2>&1)" "the samples stand for"
}
