#!/usr/bin/env bats
# The daemon is not in the way of an unmount. Other daemons on the machine could be, so each test
# mounts in a namespace of its own, and has its daemon in there too.
# packages: util-linux mount

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/images

# Makes ./mount a tmpfs that only commands run by `inside` see, and starts the daemon with these flags.
start_inside() {
    mkdir mount
    spawn unshare -m sh -ec 'mount -t tmpfs none mount; touch mounted; exec sleep 100'
    inside=(nsenter -m -t "$SPAWNED" env -C "$PWD")
    wait_until test -e mounted
    spawn "${inside[@]}" oprofiled --foreground --session-dir "$SESSION" --pid $$ "$@"
    # shellcheck disable=SC2034 # the libraries use it
    DAEMON=$SPAWNED
    wait_until daemon_has_settled
}

# Prints a program with padding that makes it too large to be copied and closed at once.
padded() {
    cat "$1" && head -c 2M /dev/zero
}

@test "a small program on a mount is not held even while it runs, and is named after the unmount" {
    start_inside --callgraph
    "${inside[@]}" cp "$BIN/two" mount/program
    start_waiting "${inside[@]}" mount/program wait 0.1
    control --dump
    wait_until holds_no_file
    proceed
    wait_until "${inside[@]}" umount mount
    run -0 opreport --session-dir "$SESSION" --format=folded "tgid:$WORKER"
    assert_contains "$output" "main;run;burn;other_version"
}

@test "a large program is let go at its exit, and is named after the unmount" {
    start_inside
    padded "$BIN/two" >program
    "${inside[@]}" install program mount/program
    start_waiting "${inside[@]}" mount/program wait 0.1
    wait_until holds_file mount/program
    proceed
    wait_until holds_no_file
    wait_until "${inside[@]}" umount mount
    assert_share other_version 70 100 "tgid:$WORKER" image:program
}

@test "a library is let go after dlclose, though its host lives on, and keeps its names" {
    start_inside
    padded "$BIN/libtwo.so" >plugin.so
    "${inside[@]}" cp plugin.so mount/plugin.so
    start_waiting "${inside[@]}" "$BIN/one" "$PWD/mount/plugin.so" wait close wait
    wait_until holds_file mount/plugin.so
    "${inside[@]}" rm mount/plugin.so
    echo >go
    wait_until holds_no_file
    wait_until "${inside[@]}" umount mount
    assert_share other_version 70 100 "tgid:$WORKER"
}

@test "a deleted library that stays loaded is held, and is named when it runs just before the exit" {
    cp "$BIN/libtwo.so" library.so
    start_daemon --pid $$
    start_waiting "$BIN/one" "+$PWD/library.so" 3.5 wait "$PWD/library.so"
    rm library.so
    holds_file library.so
    proceed
    assert_between "$(samples_of other_version)" 200 400
}

@test "a small library on a mount that is rewritten while loaded does not keep its old names" {
    start_inside
    "${inside[@]}" cp "$BIN/libone.so" mount/library.so
    start_waiting "${inside[@]}" "$BIN/one" "$PWD/mount/library.so" wait
    control --dump
    "${inside[@]}" cp "$BIN/libtwo.so" mount/library.so
    spawn "${inside[@]}" "$BIN/one" "$PWD/mount/library.so"
    wait "$SPAWNED"
    assert_share first_version 70 100 "tgid:$WORKER"
    assert_share other_version 70 100 "tgid:$SPAWNED"
}

@test "a file is held for a child that outlives its parent" {
    cp "$BIN/one" program
    start_daemon --pid $$
    start_waiting ./program fork wait 0.1
    wait_until holds_file program
    rm program
    proceed
    wait_until holds_no_file
    assert_between "$(samples_of first_version)" 50 150
}

@test "a program that is rewritten between two runs has each run's own names" {
    start_daemon --pid $$
    local version
    for version in one two one two; do
        cp -p "$BIN/$version" program
        touch -d 2020-01-01 program
        start_waiting ./program wait 0.03
        wait_until holds_file program
        proceed
        wait_until holds_no_file
        echo "$SPAWNED" >>"$version.pids"
    done
    assert_share first_version 70 100 "tgid:$(paste -sd, one.pids)"
    assert_share other_version 70 100 "tgid:$(paste -sd, two.pids)"
    assert_equal "$(samples_of first_version "tgid:$(paste -sd, two.pids)")" 0
}

@test "a system program that runs again and again is named each time, and is not held afterwards" {
    start_daemon --pid $$ --callgraph
    local awk
    awk=$(readlink -f "$(command -v awk)")
    for _ in $(seq 20); do
        awk 'BEGIN { for (i = 0; i < 200000; i++) sum += i }'
    done
    assert_between "$(share_where ".symbol != \"$awk\"" "image:$awk")" 90 100
    # shellcheck disable=SC2016 # the inner shell expands it
    wait_until sh -c '[ -z "$(find "$1" -lname "$2" 2>/dev/null)" ]' _ "/proc/$DAEMON/fd" "$awk"
}
