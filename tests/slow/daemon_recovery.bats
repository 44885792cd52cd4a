#!/usr/bin/env bats
# The daemon recovers by itself when its surroundings fail.
# packages: python3
# shellcheck disable=SC2030,SC2031 # a test may have a session directory of its own
# bats file_tags=serial

export BATS_TEST_TIMEOUT=900 # for the kills, on a busy machine
load ../e2e/lib/common
load ../e2e/lib/daemon
load ../workloads/control/common

setup() {
    need_root
}

@test "a removed pipe comes back, and its old writer is still heard" {
    start_daemon
    exec 7>"$PIPE"
    rm "$PIPE"
    echo "add_mapping meanwhile 0x1000 0x2000" >"$PIPE"
    wait_until test -p "$PIPE"
    echo "add_mapping old 0x2000 0x3000" >&7
    exec 7>&-
    send "add_mapping new 0x3000 0x4000"
    assert_equal "$(status_of commands_accepted)" 3
}

@test "a removed session directory comes back, with the names that were known" {
    start_daemon
    send "add_mapping known $RANGE"
    control --dump
    wait_until rm -r "$SESSION"
    wait_until test -p "$PIPE"
    control --dump
    emit "@$CODE" 100
    assert_share known 80 100 "tgid:$EMITTED"
    assert_contains "$(daemon_log)" "made it again"
    stop_daemon
}

@test "a daemon whose directory was taken over leaves it to the new one" {
    start_daemon
    local first=$DAEMON
    kill -STOP "$first"
    rm "$SESSION/lock"
    start_daemon
    kill -CONT "$first"
    wait_until has_ended "$first"
    assert_contains "$(daemon_log)" "taken over"
    wait_until test -p "$PIPE"
    assert_equal "$(status_of pid)" "$DAEMON"
}

# Runs a command where the daemon's small disk is mounted.
on_small_disk() {
    nsenter --mount --target "$MOUNTS" "$@"
}

start_on_small_disk() {
    spawn nsenter --mount --target "$MOUNTS" oprofiled --foreground --session-dir "$DISK/s" "$@" \
        2>>"$DISK.stderr"
    DAEMON=$SPAWNED
    wait_until daemon_has_settled
}

# A tmpfs at $DISK, in a mount namespace of its own. $SESSION reaches it from outside.
make_small_disk() {
    DISK=$BATS_TEST_TMPDIR/disk
    mkdir "$DISK"
    unshare -m mount -t tmpfs none "$DISK" || skip "cannot mount a tmpfs"
    # shellcheck disable=SC2016
    spawn unshare -m sh -c 'mount -t tmpfs -o size=4m,mode=755 none "$1" && mkdir "$1/s" &&
        exec sleep 600' - "$DISK"
    MOUNTS=$SPAWNED
    SESSION=/proc/$MOUNTS/root$DISK/s
    PIPE=$SESSION/oprofiled.ipc
    wait_until test -d "$SESSION"
}

fill_disk() {
    cat /dev/zero >>"$SESSION/../ballast" 2>/dev/null || true
}

small_disk_report() {
    on_small_disk opreport --session-dir "$DISK/s" -l --format=json "$@"
}

# A new segment needs a new page, so from here on nothing can be written.
fill_disk_for_good() {
    fill_disk
    kill -HUP "$DAEMON"
    wait_until grep -q "No space left" "$DISK.stderr"
}

spawn_suspended() {
    # shellcheck disable=SC2016
    spawn sh -c 'kill -STOP $$; exec "$@"' - "$@"
    wait_until grep -q '^State:.T' "/proc/$SPAWNED/status"
}

@test "on a full disk every dump fails aloud, each lost sample counts once, and room ends it" {
    make_small_disk
    spawn_suspended "$EMITTER" "$PIPE" 1000
    local during=$SPAWNED
    spawn_suspended "$EMITTER" "$PIPE" 100
    local after=$SPAWNED
    start_on_small_disk --pid "$during,$after,$MOUNTS" --events cpu-clock:1000000
    fill_disk_for_good
    kill -CONT "$during"
    wait "$during"
    for _ in {1..20}; do
        fill_disk
        refused "free space" control --dump
    done
    rm "$SESSION/../ballast"
    wait_until control --dump
    kill -CONT "$after"
    wait "$after"
    assert_between "$(status_of lost)" 500 1500 "what is lost of a second at 1 kHz"
    assert_equal "$(small_disk_report | jq -c '[.samples, .lost]')" \
        "[$(status_of samples),$(status_of lost)]"
    assert_contains "$(daemon_log)" "samples are written again"
}

@test "mappings that came while the disk was full are stored once there is room" {
    make_small_disk
    start_on_small_disk
    send "add_mapping stale $RANGE"
    control --dump
    fill_disk_for_good
    send "add_mapping "{1..100}" 0xa000 0xb000" # more than the file's last page takes
    send "remove_mapping $RANGE" "add_mapping meanwhile 0x2c0de0001000 0x2c0de0002000"
    refused "free space" control --dump
    rm "$SESSION/../ballast"
    wait_until control --dump
    emit "@$CODE" 100
    run -0 small_disk_report "tgid:$EMITTED"
    assert_lacks "$output" '"stale"'

    kill -KILL "$DAEMON"
    wait "$DAEMON" || true
    start_on_small_disk
    assert_equal "$(status_of mappings)" 2
    emit @0x2c0de0001000 100
    assert_contains "$(small_disk_report "tgid:$EMITTED")" '"meanwhile"'
}

@test "a daemon does not start on a full disk, and says so" {
    make_small_disk
    fill_disk
    refused "No space left" on_small_disk oprofiled --session-dir "$DISK/s"
}

@test "a removed profile, segment, status, lock or log comes back" {
    start_daemon
    local entry
    for entry in 'samples/current/*' samples/current samples oprofiled.{status,control,commands} lock; do
        # shellcheck disable=SC2086 # one is a pattern
        wait_until rm -rf "${SESSION:?}"/$entry
        wait_until control --dump
        emit 100
        assert_share spin 80 100 "tgid:$EMITTED"
    done
    stop_daemon
    assert_contains "$(daemon_log)" "oprofiled stopped"
}

@test "a suspended daemon counts what it missed, and catches up with processes and lines" {
    start_daemon --callgraph
    kill -STOP "$DAEMON"
    # More samples than the rings hold, and more records of processes too.
    emit 1500
    python3 -c 'import mmap, sys
with open(sys.argv[1]) as file:
    for _ in range(20000):
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ | mmap.PROT_EXEC).close()' "$EMITTER"
    spawn "$EMITTER" "$PIPE" "@$CODE" "add_mapping meanwhile $RANGE pid=%" forever
    local vm=$SPAWNED
    wait_until grep -q "^${CODE#0x}" "/proc/$vm/maps"
    kill -CONT "$DAEMON"
    wait_until has_samples meanwhile 100 "tgid:$vm"
    assert_equal "$(report_json "tgid:$vm" | jq -r '.rows[0].app')" "$EMITTER"
    assert_between "$(status_of lost)" 300 1e7
    assert_contains "$(daemon_log)" "the kernel had no room for"
    assert_contains "$(report_json 2>&1 >/dev/null)" "records of processes and mappings were lost"
    kill "$vm"
    emit 100
    assert_share spin 80 100 "tgid:$EMITTED"
}

# start_with_stepped_clock [FLAG...]: its wall clock is then off by what step_clock was last given.
start_with_stepped_clock() {
    local preload=$BATS_TEST_TMPDIR/stepped_clock.so
    "${CC:-cc}" -shared -fPIC -o "$preload" "$WORKLOADS/faults/stepped_clock.c"
    spawn env LD_PRELOAD="$preload" ASAN_OPTIONS=verify_asan_link_order=0 \
        OP_CLOCK_STEP="$BATS_TEST_TMPDIR/step" oprofiled --foreground --session-dir "$SESSION" "$@"
    DAEMON=$SPAWNED
    wait_until daemon_has_settled
}

step_clock() {
    echo "$1" >"$BATS_TEST_TMPDIR/step.new"
    mv "$BATS_TEST_TMPDIR/step"{.new,}
}

@test "across steps of the clock, samples keep their names and bear the time that it showed" {
    start_with_stepped_clock
    send "add_mapping lasting $RANGE"
    local step now=$EPOCHSECONDS
    for step in 86400 -86400 0; do
        step_clock $step
        control --dump
        emit "@$CODE" 200 native 200
        local shown=("tgid:$EMITTED" "--since=@$((now + step - 600))" "--until=@$((now + step + 600))")
        control --dump
        assert_share lasting 35 65 "${shown[@]}"
        assert_share spin 35 65 "${shown[@]}"
    done
    assert_equal "$(daemon_log | grep -c "the clock was stepped")" 3
    stop_daemon
}

@test "a step of the clock is not taken for a reboot" {
    start_daemon
    echo "add_mapping appended 0xa000 0xb000" >>"$SESSION/oprofiled.commands"
    stop_daemon
    echo "add_mapping early 0xb000 0xc000" >"$PIPE"
    step_clock $((10 * 365 * 86400))
    start_with_stepped_clock --pid $$
    assert_equal "$(status_of mappings)" 2
}

@test "a name that ended with a kill or with --reset-mappings is not given to later samples" {
    start_daemon
    send "add_mapping removed $RANGE" "add_mapping reset 0x2c0de0001000 0x2c0de0002000"
    control --dump
    kill -KILL "$DAEMON"
    wait "$DAEMON" || true
    # As a daemon leaves it that is killed between this append and its next slice.
    echo "remove_mapping $RANGE" >>"$SESSION/oprofiled.commands"
    start_daemon
    control --dump
    emit "@$CODE" 100
    assert_equal "$(samples_of removed "tgid:$EMITTED")" 0
    stop_daemon
    start_daemon --reset-mappings
    control --dump
    emit @0x2c0de0001000 100
    assert_equal "$(samples_of reset "tgid:$EMITTED")" 0
}

@test "200 kills at random moments cost no confirmed mapping, at most 2 s, and no clean-up" {
    spawn "$EMITTER" "$PIPE" forever
    python3 -B "$WORKLOADS/faults/kill_storm.py" "$BATS_TEST_TMPDIR" "$SPAWNED" \
        "${OP_KILLS:-200}" "${OP_SEED:-1}"
}
