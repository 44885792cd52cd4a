#!/usr/bin/env bats
# The daemon goes on after its disk has filled or its profile was taken away.

load lib/common
load lib/daemon
load ../workloads/control/common

setup() {
    need_root
}

teardown() {
    end_spawned
    [ -z "${DISK:-}" ] || wait_until umount "$DISK"
}

@test "on a full disk a restart with a smaller --max-size trims the profile and records" {
    mkdir "$BATS_TEST_TMPDIR/disk"
    mount -t tmpfs -o size=1m,mode=755 none "$BATS_TEST_TMPDIR/disk" || skip "cannot mount"
    DISK=$BATS_TEST_TMPDIR/disk
    mkdir -p "$DISK/session/samples/current"
    ln -s "$DISK/session" "$SESSION"
    # One segment, which is thus also the newest, takes the whole disk.
    run -1 dd if=/dev/zero of="$SESSION/samples/current/0000000007.opseg" bs=4k
    refused "No space left" oprofiled --foreground --session-dir "$SESSION" --pid $$
    spawn "$EMITTER" - native forever
    start_daemon --pid "$SPAWNED" --max-size 512K
    wait_until has_samples spin 5
    stop_daemon
}

@test "an emptied segment is followed by a new one, and its loss is not blamed on the disk" {
    spawn "$EMITTER" - native forever
    local busy=$SPAWNED
    start_daemon --pid "$busy" --frequency 1000
    wait_until has_samples spin 5
    : >"$SESSION/samples/current/0000000001.opseg"
    wait_until has_samples spin 5
    stop_daemon
    run -0 opreport --session-dir "$SESSION" -l
    assert_contains "$output" "were taken while the profile was being deleted or emptied"
    assert_lacks "$output" "disk"
}

@test "a removed session directory is made again, and its loss is not blamed on the disk" {
    spawn "$EMITTER" - native forever
    start_daemon --pid "$SPAWNED" --frequency 1000
    wait_until has_samples spin 5
    wait_until rm -r "$SESSION"
    wait_until test -p "$SESSION/oprofiled.ipc"
    wait_until has_samples spin 5
    stop_daemon
    run -0 opreport --session-dir "$SESSION" -l
    assert_contains "$output" "were taken while the profile was being deleted or emptied"
    assert_lacks "$output$(daemon_log)" "disk"
}
