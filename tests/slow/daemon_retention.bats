#!/usr/bin/env bats
# What the daemon writes stays within its limits while it runs.
# bats file_tags=serial

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../workloads/control/common

setup() {
    need_root
}

# write_some [COUNT]: stores mappings with names that do not compress, about 20 bytes each.
write_some() {
    head -c $((16 * ${1:-1000})) /dev/urandom | od -An -v -tx8 | tr -d ' ' |
        sed 's/.*/add_mapping f& 0xa000 0xb000/' >"$PIPE"
    control --dump
}

segments() {
    ls "$SESSION/samples/${1:-current}"
}

profile_bytes() {
    cat "$SESSION"/samples/current/* | wc -c
}

# segments_are_gone NAME...
segments_are_gone() {
    ! segments | grep -qxFf <(printf '%s\n' "$@")
}

@test "--max-size keeps the newest segments, which still name what a deleted one introduced" {
    start_daemon --max-size 400k --pid $$
    send "add_mapping ancient $RANGE"
    for _ in {1..60}; do
        write_some
        assert_between "$(profile_bytes)" 0 $((450 * 1024)) "the size of the profile"
    done
    assert_between "$(profile_bytes)" $((250 * 1024)) $((450 * 1024)) "the size of the profile"
    local numbers
    mapfile -t numbers < <(segments | sed 's/^0*//; s/\..*//')
    assert_between "${numbers[0]}" 2 1000 "the oldest segment"
    assert_equal "${#numbers[@]}" $((numbers[-1] - numbers[0] + 1))
    emit "@$CODE" 100
    assert_share ancient 80 100 "tgid:$EMITTED"
}

@test "--max-age deletes by itself, also while the sampling is paused" {
    start_daemon --max-age 3s
    emit 100
    assert_share spin 80 100 "tgid:$EMITTED"
    control --stop
    local old
    mapfile -t old < <(segments)
    wait_until segments_are_gone "${old[@]}"
    assert_no_samples "tgid:$EMITTED"
}

@test "--max-age deletes the oldest first, even if the clock was stepped back since" {
    start_daemon --paused
    for _ in 1 2 3; do
        kill -HUP "$DAEMON"
        control --dump
    done
    stop_daemon
    local old
    mapfile -t old < <(segments)
    touch -d tomorrow "$SESSION/samples/current/${old[0]}"
    touch -d yesterday "$SESSION/samples/current/${old[1]}"
    start_daemon --paused --max-age 1h
    control --dump
    segments_are_gone "${old[@]:0:2}"
    [ -e "$SESSION/samples/current/${old[2]}" ]
}

@test "a saved profile loses nothing, even if it is over the limit when it is moved" {
    start_daemon --max-age 1h --pid $$
    local round before
    for round in {1..10}; do
        kill -HUP "$DAEMON"
        write_some 10
        write_some 10
        before=$(segments)
        # So that the daemon meets the aged segments first under their new name.
        mv "$SESSION/samples/"{current,"saved$round"}
        touch -d yesterday "$SESSION/samples/saved$round"/*
        control --dump
        control --dump
        assert_equal "$(segments "saved$round")" "$before"
    done
}

@test "appends to the commands file survive its compaction under a flood, and a kill" {
    start_daemon --paused
    spawn dd of="$PIPE" status=none \
        if=<(yes "add_mapping flood 0xf00000 0xf01000" | head -n 1000000)
    local flood=$SPAWNED appended=0
    until has_ended "$flood"; do
        printf 'add_mapping f 0x%x0 0x%xf\n' $appended $appended >>"$SESSION/oprofiled.commands"
        appended=$((appended + 1))
        sleep 0.001
    done
    assert_equal "$(status_of mappings)" $((appended + 1))
    assert_between "$(wc -l <"$SESSION/oprofiled.commands")" "$appended" $((2 * appended + 160000))
    kill -KILL "$DAEMON"
    wait "$DAEMON" || true
    start_daemon --paused
    assert_equal "$(status_of mappings)" $((appended + 1))
}

@test "the log and its one predecessor stay within 4 MiB each, and tell how much was left out" {
    start_daemon --paused
    local round log=$SESSION/samples/oprofiled.log
    for round in 1 2 3; do
        truncate -s $((4 * 1024 * 1024 - 200)) "$log"
        send "round$round"{a..j}
        control --dump
        assert_between "$(stat -c %s "$log.old")" 4194000 4194304
        assert_between "$(stat -c %s "$log")" 1 4096
    done
    assert_equal "$(echo "$log"*)" "$log $log.old"
    seq 5000 >"$PIPE"
    stop_daemon
    assert_equal "$(awk '/rejected .[0-9]+.:/ { lines++ }
        /similar lines were left out/ { lines += substr($3, 2) } END { print lines }' "$log")" 5000
}
