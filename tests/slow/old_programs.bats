#!/usr/bin/env bats
# A program that has not changed for a minute is watched, and not checked each time that it runs.
# packages: util-linux mount

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/images

is_old() {
    [ $(($(date +%s) - $("${inside[@]}" stat -c %Z "$1"))) -gt 61 ]
}

is_watched() {
    grep -qs "^inotify.* ino:$(printf %x "$("${inside[@]}" stat -c %i "$1")") " "/proc/$DAEMON"/fdinfo/*
}

# run_as PROGRAM VERSION [STEP]
run_as() {
    spawn "${inside[@]}" "$1" "${3:-0.1}"
    wait "$SPAWNED"
    echo "$SPAWNED" >>"$2.pids"
}

@test "an old program keeps its names from run to run, loses them to a rewrite but not to rm, and blocks no unmount" {
    mkdir mount
    spawn unshare -m sh -ec 'mount -t tmpfs none mount; touch mounted; exec sleep 300'
    inside=(nsenter -m -t "$SPAWNED" env -C "$PWD")
    wait_until test -e mounted
    cp "$BIN/libone.so" library.so
    cp "$BIN/two" deleted
    local program programs=(./program mount/rewritten mount/unmounted)
    for program in "${programs[@]}"; do
        "${inside[@]}" cp "$BIN/one" "$program"
    done
    until is_old mount/unmounted; do sleep 1; done
    spawn "${inside[@]}" oprofiled --foreground --session-dir "$SESSION" --pid $$ --callgraph
    DAEMON=$SPAWNED
    wait_until daemon_has_settled

    for program in "${programs[@]}"; do
        run_as "$program" one
        wait_until is_watched "$program"
        run_as "$program" one
    done
    # The kernel does not report that this host has unloaded its library.
    start_waiting "$BIN/one" "$PWD/library.so" close wait
    wait_until is_watched library.so
    control --dump
    cp "$BIN/libtwo.so" library.so
    run_as "$BIN/one" plugin "$PWD/library.so"
    assert_between "$(samples_of other_version "tgid:$SPAWNED")" 200 400
    assert_equal "$(samples_of first_version "tgid:$SPAWNED")" 0
    proceed

    for program in ./program mount/rewritten; do
        "${inside[@]}" cp "$BIN/two" "$program"
        run_as "$program" two
    done
    wait_until holds_no_file
    wait_until "${inside[@]}" umount mount

    local pid
    while read -r pid; do
        assert_between "$(samples_of first_version "tgid:$pid")" 50 150
    done <one.pids
    while read -r pid; do
        assert_between "$(samples_of other_version "tgid:$pid")" 50 150
        assert_equal "$(samples_of first_version "tgid:$pid")" 0
    done <two.pids

    # Without stacks, samples lie in their ring for up to a second, by when the file may be gone. So
    # a run that lasts has it opened at once, not at the sweep that comes every other second.
    stop_daemon
    start_daemon --pid $$
    local held=0
    for _ in 1 2 3 4 5 6; do
        start_waiting ./deleted wait
        sleep 0.2
        ! holds_file deleted || held=$((held + 1))
        wait_until is_watched deleted
        proceed
        wait_until holds_no_file
    done
    assert_between $held 5 6 "the number of runs in which the file was held"
    start_waiting ./deleted wait 0.2
    rm deleted
    proceed
    assert_between "$(samples_of other_version "tgid:$WORKER")" 100 300
}
