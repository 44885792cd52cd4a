#!/usr/bin/env bats
# A recorder that has nothing to record leaves the machine alone, and still notices what matters.
# packages: jq

load ../e2e/lib/common
load ../e2e/lib/daemon

teardown() {
    end_spawned
}

# The other threads also wake for what other tests do, such as creating a file in /tmp.
housekeeping_wakeups() {
    grep -lxE 'op-supervisor|op-pipe|modules' /proc/"$DAEMON"/task/*/comm | sed 's/comm$/status/' |
        xargs grep ^voluntary_ctxt_switches
}

stays_asleep() {
    local before
    before=$(housekeeping_wakeups)
    [ -n "$before" ] || return
    sleep 3
    [ "$(housekeeping_wakeups)" = "$before" ]
}

published() {
    [ "$(jq "$1" "$SESSION/oprofiled.status" 2>/dev/null)" = true ]
}

@test "without news no thread keeps time and the status stays; news and removals wake it" {
    spawn sleep 600
    start_daemon --frequency 99 --callgraph --pid "$SPAWNED"
    wait_until stays_asleep
    local written
    written=$(stat -c '%i %y' "$SESSION/oprofiled.status")
    sleep 3
    assert_equal "$(stat -c '%i %y' "$SESSION/oprofiled.status")" "$written"

    rm "$SESSION"/oprofiled.{status,ipc}
    wait_until test -p "$SESSION/oprofiled.ipc" -a -f "$SESSION/oprofiled.status"
    send nonsense
    wait_until published '.commands_rejected == 1'
}
