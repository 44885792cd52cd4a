#!/usr/bin/env bats
# The daemon holds a file only while a process maps it, and its names outlast the hold.
# packages: util-linux

load lib/common
load lib/daemon
load lib/images

@test "a file is let go when its process ends, and keeps its names and callers though deleted" {
    cp "$BIN/one" program
    cp "$BIN/libtwo.so" sampled.so
    cp "$BIN/libtwo.so" unsampled.so
    start_daemon --pid $$ --callgraph
    start_waiting ./program "+$PWD/unsampled.so" "+$PWD/sampled.so" wait 0.05
    wait_until holds_file program
    wait_until holds_file sampled.so
    rm program
    proceed
    wait_until holds_no_file
    has_ended "$WORKER"
    run -0 opreport --session-dir "$SESSION" --format=folded "tgid:$WORKER"
    assert_contains "$output" "main;run;burn;first_version"
}

@test "a host that reloads a plug-in uses no more descriptors, and each version has its names" {
    start_daemon --pid $$
    local round steps=()
    for round in $(seq 40); do
        cp "$BIN/libone.so" "$round.so"
        steps+=("+$PWD/$round.so" close)
    done
    cp "$BIN/libtwo.so" last.so
    start_waiting "$BIN/one" "${steps[@]}" "$PWD/last.so" wait
    wait_until holds_file last.so
    assert_between "$(held_files | wc -l)" 1 2 "the files held"
    assert_share other_version 70 100 "tgid:$WORKER"
}

@test "a touched, renamed or linked library keeps its names" {
    cp "$BIN/libtwo.so" library.so
    start_daemon --pid $$
    start_waiting "$BIN/one" "+$PWD/library.so" wait "$PWD/library.so" wait
    wait_until holds_file library.so
    touch -d yesterday library.so
    echo >go
    chmod 700 library.so
    ln library.so link.so
    wait_until awk 'END { exit NR < 2 }' ready
    touch library.so
    mv library.so moved.so
    assert_between "$(share_of other_version "image:$PWD/library.so")" 90 100
    assert_between "$(samples_of other_version)" 200 400
}

@test "running out of descriptors shows in the status and in reports, and hot code is still named" {
    local round steps=()
    for round in $(seq 100); do
        cp "$BIN/libone.so" "$round.so"
        steps+=("+$PWD/$round.so")
    done
    ulimit -n $((140 + 8 * $(nproc)))
    [ "$(ulimit -n)" -le 200 ] || skip "the daemon needs too many descriptors for these CPUs"
    start_daemon --pid $$
    start_waiting "$BIN/one" "${steps[@]}" "$BIN/libtwo.so" wait
    wait_until grep -q "too many files mapped" "$SESSION/samples/oprofiled.log"
    assert_share other_version 70 100 "tgid:$WORKER"
    run -0 opreport --session-dir "$SESSION"
    assert_contains "$output" "ran out of file descriptors"
    assert_between "$(status_of files_refused)" 1 200
}
