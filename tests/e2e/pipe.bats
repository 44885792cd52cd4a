#!/usr/bin/env bats
# Names sent over the pipe, on real samples. tests/unit/daemon/ipc_test.c has the exact cases.
# bats file_tags=serial

load lib/common
load lib/daemon
load ../workloads/control/common

setup() {
    need_root
}

@test "an echo names generated code, also the samples before it" {
    start_daemon
    emit "@$CODE" 200
    echo "add_mapping jit $RANGE" >"$PIPE"
    assert_share jit 85 100 "tgid:$EMITTED"
    assert_equal "$(report_json "tgid:$EMITTED" | jq -r '.rows[0] | .kind + " " + .image')" "jit jit"
    stop_daemon
}

@test "two functions at one address share its samples by time" {
    start_daemon
    emit "@$CODE" "add_mapping A $RANGE pid=%" 300 "add_mapping B $RANGE pid=%" 600
    assert_share A 23 43 "tgid:$EMITTED"
    assert_share B 57 77 "tgid:$EMITTED"
}

@test "a move carries the name, a fork inherits it, and an exec ends it" {
    start_daemon
    emit "add_mapping moved 0x2c0de1000000 0x2c0de1001000 image=vm pid=%" \
        "move_mapping 0x2c0de1000000 $CODE pid=%" "@$CODE" 100 fork 200 exec "@$CODE" 300
    assert_between "$(share_where '.symbol == "moved" and .image == "vm"' "$EMITTER")" 35 65
}

@test "bad lines are logged and counted, and their neighbours kept" {
    start_daemon
    send "add_mapping a 0x1000 0x2000" "add_mapping b 0x3000 0x2000" $'\e[2J' "add_mapping c a000 b000"
    assert_equal "$(control --status --format=json | jq -c '[.commands_accepted, .commands_rejected]')" "[2,2]"
    assert_contains "$(daemon_log)" "'add_mapping b 0x3000 0x2000': START must be below END"
    assert_lacks "$(daemon_log)" $'\e'
}

@test "a writer that stalls in mid-line stalls neither a dump nor the shutdown" {
    start_daemon
    exec 7>"$PIPE"
    printf 'add_mapping slow %s' "$CODE" >&7
    control --dump
    printf ' 0x2c0de0001000\nadd_mapping never' >&7
    emit "@$CODE" 100
    stop_daemon
    exec 7>&-
    assert_share slow 80 100 "tgid:$EMITTED"
}

@test "an echo before the start, and an append to the commands file, work like the pipe" {
    mkdir -m 755 "$SESSION"
    echo "add_mapping early $RANGE" >"$PIPE"
    start_daemon
    [ -p "$PIPE" ]
    echo "add_mapping appended 0x2c0de1000000 0x2c0de1001000" >>"$SESSION/oprofiled.commands"
    wait_until status_is commands_accepted 2
    emit "@$CODE" 150 @0x2c0de1000000 150
    assert_share early 35 65 "tgid:$EMITTED"
    assert_share appended 35 65 "tgid:$EMITTED"
    stop_daemon
    assert_equal "$(wc -l <"$SESSION/oprofiled.commands")" 2
}

@test "confirmed mappings survive a kill, until --reset-mappings" {
    start_daemon
    spawn "$EMITTER" "$PIPE" "@$CODE" "add_mapping lasting $RANGE pid=%" forever
    local vm=$SPAWNED
    wait_until has_samples lasting 1
    kill -KILL "$DAEMON"
    wait "$DAEMON" || true
    control --reset
    start_daemon
    wait_until has_samples lasting 20 "tgid:$vm"
    stop_daemon

    control --reset
    start_daemon --reset-mappings
    wait_until report_json "tgid:$vm" >/dev/null
    assert_equal "$(samples_of lasting)" 0
}

@test "dump, stop, start and do_jitconv work as lines, also through opd_pipe" {
    start_daemon
    rm "$SESSION/complete_dump"
    echo do_jitconv >"$SESSION/opd_pipe"
    wait_until test -e "$SESSION/complete_dump"
    assert_equal "$(cat "$SESSION/complete_dump")" 1
    send stop "dump id=mine"
    wait_until status_is 'dumps[-1]' mine
    status_is sampling false
    send start
    assert_equal "$(status_of sampling)" true
}
