#!/usr/bin/env bats
# --thin-after, in a real recorder. tests/unit/libsession/thin_test.c has the exact rules.
# packages: jq

load lib/common
load lib/daemon
load ../workloads/control/common

setup() {
    need_root
    CURRENT=$SESSION/samples/current
}

# is_thinned NAME...: these files are gone, and a thinned segment is there.
is_thinned() {
    local name
    for name; do
        [ ! -e "$name" ] || return
    done
    compgen -G "$CURRENT/*-*.opseg" >/dev/null
}

@test "a recorder thins its own segments, and code keeps the name of each moment" {
    start_daemon --callgraph=fp --pid $$ --thin-after 1s
    emit "@$CODE" "add_mapping before $RANGE pid=%" 60 "add_mapping after $RANGE pid=%" 60 native 30
    control --stop
    local expected recorded=("$CURRENT"/??????????.opseg)
    expected=$(opreport --session-dir "$SESSION" --format=folded "tgid:$EMITTED")
    wait_until is_thinned "${recorded[@]}"
    assert_equal "$(opreport --session-dir "$SESSION" --format=folded "tgid:$EMITTED")" "$expected"
    assert_share before 25 55 "tgid:$EMITTED"
    assert_share after 25 55 "tgid:$EMITTED"
    assert_lacks "$(daemon_log)" "not thinned"
}

@test "the sessions of every format keep all that they hold but their seconds" {
    totals() {
        opreport --session-dir "$SESSION" --format=jsonl 2>/dev/null | jq -cs '
            group_by([.host, .labels, .pid, .tid, .comm, .cgroup, .app, .event, .build_id, .stack])[]
            | (.[0] | del(.time, .duration_ns, .first_us, .last_us, .export_us, .row)) +
              {samples: map(.samples) | add, weight: map(.weight) | add}'
    }
    local format expected
    for format in v1 v2; do
        rm -rf "$SESSION"
        mkdir -m 755 "$SESSION"
        cp -r "$OP_SOURCE/tests/fixtures/sessions/$format/samples" "$SESSION"
        expected=$(totals)
        assert_between "$(wc -l <<<"$expected")" 5 1000
        local recorded=("$CURRENT"/*.opseg)
        start_daemon --paused --thin-after 1ms
        wait_until is_thinned "${recorded[@]}"
        stop_daemon
        assert_equal "$(totals)" "$expected"
    done
}

@test "nothing is thinned unless it is asked for, and opcontrol remembers that it was" {
    start_daemon --paused
    stop_daemon
    local recorded=("$CURRENT"/*.opseg)
    start_daemon --paused
    stop_daemon
    run -1 is_thinned
    refused --thin-after oprofiled --session-dir "$SESSION" --thin-after soon
    control --setup --thin-after 1ms
    control --start-daemon
    wait_until is_thinned "${recorded[@]}"
}

@test "an archive has each sample once, even of a profile that was killed while it was thinned" {
    cd "$BATS_TEST_TMPDIR"
    local fixture=$OP_SOURCE/tests/fixtures/sessions/v2 thinned
    mkdir "$SESSION"
    cp -r "$fixture/samples" "$SESSION"
    "$OP_BUILD/tests/thin-profile" "$CURRENT"
    thinned=$(ls "$CURRENT")
    cp "$fixture"/samples/current/* "$CURRENT"
    touch "$CURRENT/thinning.tmp"
    oparchive --session-dir "$SESSION" -o archive
    assert_equal "$(ls archive/var/lib/oprofile/samples/current)" "$thinned"
    assert_equal "$(samples_where true)" "$(SESSION=$fixture samples_where true)"
}
