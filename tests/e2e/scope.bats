#!/usr/bin/env bats
# What a daemon with a scope leaves alone, and which cgroup a sample belongs to.
# bats file_tags=serial

load lib/common
load lib/daemon
load ../workloads/control/common

setup() {
    need_root
    local mount
    mount=$(findmnt -nt cgroup2 -o TARGET | head -1)
    NAME=oprofiled-scope-$$
    [ -n "$mount" ] || skip "no cgroup2 file system is mounted"
    mkdir "$mount/$NAME" || skip "cannot make a cgroup"
    GROUP=$mount/$NAME
    mkdir "$GROUP/a" "$GROUP/b"
}

teardown() {
    end_spawned
    [ -z "${GROUP:-}" ] || wait_until rmdir "$GROUP/a" "$GROUP/b" "$GROUP"
    [ -z "${MAP:-}" ] || rm -f "$MAP"
}

@test "with --cgroup an outsider's program and perf map are left alone until it is moved in" {
    start_daemon --cgroup "$GROUP/a" --verbose=all
    spawn "$EMITTER" - "@$CODE" forever
    local pid=$SPAWNED
    wait_until grep -q "^${CODE#0x}" "/proc/$pid/maps"
    MAP=/tmp/perf-$pid.map
    printf '%x 1000 moved_in\n' "$CODE" >"$MAP"
    control --dump
    assert_equal "$(status_of mappings)" 0
    assert_lacks "$(ls -l "/proc/$DAEMON/fd")" "$EMITTER"
    assert_lacks "$(daemon_log)" "process $pid "

    echo "$pid" >"$GROUP/a/cgroup.procs"
    wait_until has_samples moved_in 20
    stop_daemon
    assert_share moved_in 80 100
}

@test "a process that is moved has its samples in each cgroup for the time that it ran there" {
    spawn "$EMITTER" - native forever
    local pid=$SPAWNED before
    echo "$pid" >"$GROUP/a/cgroup.procs"
    start_daemon --pid "$pid" --frequency 1000
    wait_until has_samples spin 50
    kill -STOP "$pid"
    wait_until grep -q '^State:.T' "/proc/$pid/status"
    before=$(samples_of spin)
    echo "$pid" >"$GROUP/b/cgroup.procs"
    kill -CONT "$pid"
    wait_until has_samples spin $((before + 100))
    stop_daemon
    assert_equal "$(samples_of spin "cgroup:/$NAME/a")" "$before"
    assert_equal "$(samples_of spin "cgroup:/$NAME/b")" $(($(samples_of spin) - before))
}

@test "an outsider's lines in the pipe are not kept, and those of a process that just came in are" {
    spawn sleep 60
    local outsider=$SPAWNED
    spawn sleep 60
    local insider=$SPAWNED scope
    for scope in "--cgroup=$GROUP/a" "--pid=$insider"; do
        start_daemon "$scope" --reset-mappings
        echo "$insider" >"$GROUP/a/cgroup.procs"
        send "add_mapping theirs 0x1000 0x2000 pid=$outsider" \
            "add_mapping ours 0x1000 0x2000 pid=$insider" \
            "add_mapping theirs_too 0x2000 0x3000 pid=$outsider"
        control --dump
        assert_equal "$(status_of mappings_refused)" 2
        stop_daemon
        assert_equal "$(awk '/ born=/ { print $2 }' "$SESSION/oprofiled.commands")" ours
    done
}
