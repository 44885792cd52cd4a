#!/usr/bin/env bats
# The daemon's upkeep of a generated hour of 16 busy CPUs.
# packages: jq

load ../e2e/lib/common
load ../e2e/lib/daemon

setup_file() {
    mkdir "$BATS_FILE_TMPDIR/hour"
    "$OP_BUILD/tests/make-day" "$BATS_FILE_TMPDIR/hour" 1 6
}

setup() {
    need_root
    CURRENT=$SESSION/samples/current
    mkdir -p "$CURRENT"
    chmod 755 "$SESSION"
    cp "$BATS_FILE_TMPDIR"/hour/* "$CURRENT"
}

teardown() {
    end_spawned
}

report() {
    opreport --session-dir "$SESSION" "$@"
}

# The bounds are whole minutes, around the spike and across two segments.
stacks() {
    checked report --format=folded --since @1700001600 --until @1700001960 | cksum
}

exists() {
    compgen -G "$CURRENT/$1" >/dev/null
}

is_done() {
    ! exists '000000000[1-4].opseg'
}

@test "reports are the same before, while and after the daemon thins, however it is killed" {
    local expected size
    expected=$(stacks)
    assert_between "${expected#* }" 1000000 100000000 "the size of the stacks"
    size=$(cat "$CURRENT"/*.opseg | wc -c)
    start_daemon --paused --thin-after 1d
    wait_until eval 'exists thinning.tmp || is_done'
    kill -KILL "$DAEMON"
    wait "$DAEMON" || true
    assert_equal "$(stacks)" "$expected"

    start_daemon --paused --thin-after 1d
    is_the_same_and_thinned() {
        assert_equal "$(stacks)" "$expected" || exit
        exists '0000000001-*.opseg'
    }
    wait_until is_the_same_and_thinned
    stop_daemon
    is_done
    assert_equal "$(stacks)" "$expected"
    assert_between "$(cat "$CURRENT"/*.opseg | wc -c)" 1 $((size / 4)) "the thinned size"

    run -0 report -l
    assert_lacks "$output" "busy minutes"
    run -0 report --by cpu --format=json
    assert_contains "$output" "busy minutes"
    run -1 report tid:1001
    assert_contains "$output" "merged as tid 0"
    assert_equal "$(report --split cpu --format=json 2>/dev/null | jq -c '[.rows[].cpu] | unique')" "[null]"
}

@test "the daemon summarizes closed segments for their owner, and counts that towards --max-size" {
    for number in 1 2 3 4; do
        cp "$CURRENT/000000000$number.opseg" "$CURRENT/000000001$number.opseg"
    done
    SUDO_UID=65534 SUDO_GID=65534 start_daemon --paused
    wait_until exists '*.opstacks'
    stop_daemon
    assert_equal "$(stat -c %u:%a "$CURRENT"/* | sort -u)" 65534:600

    SUDO_UID=65534 SUDO_GID=65534 start_daemon --paused \
        --max-size $(($(cat "$CURRENT"/*.opseg | wc -c) + 100000))
    wait_until eval '! exists "0000000001.*"'
    exists 0000000014.opseg
}
