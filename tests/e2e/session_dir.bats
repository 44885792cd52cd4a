#!/usr/bin/env bats
# Who may do what in a session directory.
# bats file_tags=serial

load lib/common
load lib/daemon
load ../workloads/control/common

setup() {
    need_root
    share_commands
}

# as_member GID COMMAND...
as_member() {
    setpriv --reuid=65534 --regid=65534 --groups="$1" "${@:2}"
}

@test "only the two groups reach the pipe and the profile" {
    mkdir -m 700 "$SESSION"
    start_daemon --ipc-group 4001 --read-group 4002
    emit 100
    assert_equal "$(stat -c '%a %g' "$PIPE")" "620 4001"
    echo "add_mapping f $RANGE" | as_member 4001 tee "$PIPE"
    as_member 4001 opcontrol --session-dir "$SESSION" --dump
    run -1 as_member 4001 opreport --session-dir "$SESSION"
    assert_contains "$(as_member 4002 opreport --session-dir "$SESSION" -l)" spin
    run -1 as_member 4002 tee "$PIPE" </dev/null
    run -1 as_member 4002 tee -a "$SESSION/oprofiled.commands" </dev/null
    refused "no permission" as_nobody opcontrol --session-dir "$SESSION" --stop
    refused sudo as_nobody opcontrol --session-dir "$SESSION" --shutdown
    assert_contains "$(as_nobody opcontrol --session-dir "$SESSION" --status)" "1 accepted"
    stop_daemon

    start_daemon
    run -1 as_member 4002 opreport --session-dir "$SESSION"
}

clock_has_reached() {
    [ "$(date +%s)" -ge "$1" ]
}

@test "a reader who may not ask for a dump does not take idle time for a pause" {
    start_daemon --read-group 4002
    local start
    start=$(date +%s)
    emit 100
    control --dump
    wait_until clock_has_reached $(($(date +%s) + 2))
    run -0 as_member 4002 opreport --session-dir "$SESSION" --timeline --since "@$start"
    assert_lacks "$output" "not recorded"
}

@test "through sudo, the user writes the pipe and reads and saves the profile" {
    chmod 1777 "$BATS_TEST_TMPDIR"
    SUDO_UID=65534 SUDO_GID=65534 start_daemon
    assert_equal "$(stat -c %u "$SESSION")" 65534
    emit "@$CODE" 100
    echo "add_mapping mine $RANGE" | as_nobody tee "$PIPE"
    as_nobody opcontrol --session-dir "$SESSION" --save first
    assert_contains "$(as_nobody opreport --session-dir "$SESSION" -l session:first)" mine
    stop_daemon
}

@test "a directory that someone else could have prepared is refused" {
    local other=$BATS_TEST_TMPDIR/other
    install -dm 755 -o 65534 "$other"
    refused "belongs to another user" oprofiled --session-dir "$other"
    install -dm 1777 "$SESSION"
    refused "chmod go-w" oprofiled --session-dir "$SESSION"
    chmod 755 "$SESSION"
    as_nobody ln -s "$SESSION" "$other/link"
    refused "through a link" oprofiled --session-dir "$other/link/below"
    assert_equal "$(ls -A "$SESSION")" ""
    refused "use sudo" as_nobody oprofiled --session-dir "$SESSION/below"
    refused "cannot write" as_nobody oprofiled --session-dir "$SESSION"
    refused "Not a directory" oprofiled --session-dir "$EMITTER"
}

@test "links inside the directory are replaced, never followed" {
    local name precious=$BATS_TEST_TMPDIR/precious
    echo "add_mapping f $RANGE" >"$precious"
    chmod 604 "$precious"
    install -dm 755 "$SESSION" "$SESSION/samples"
    for name in lock oprofiled.{ipc,control,status} complete_dump samples/oprofiled.log; do
        ln -s "$precious" "$SESSION/$name"
    done
    ln "$precious" "$SESSION/oprofiled.commands"
    start_daemon
    send "add_mapping g $RANGE"
    assert_equal "$(status_of commands_accepted)" 1
    stop_daemon
    assert_equal "$(stat -c %a "$precious") $(cat "$precious")" "604 add_mapping f $RANGE"

    mv "$SESSION/samples" "$BATS_TEST_TMPDIR/elsewhere"
    ln -s ../elsewhere "$SESSION/samples"
    refused "remove the link" oprofiled --session-dir "$SESSION"
}
