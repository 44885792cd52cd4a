#!/usr/bin/env bats
# The daemon as a process: its flags, signals, lock, log and session directory.
# packages: python3
# bats file_tags=serial

load lib/common
load lib/daemon
load ../workloads/control/common

setup() {
    need_root
}

daemon() {
    oprofiled --session-dir "$SESSION" "$@"
}

log_has() {
    grep -qs -- "$1" "$SESSION/samples/oprofiled.log"
}

@test "it detaches, is ready when the command returns, and cleans up at its end" {
    # The substitution would wait for a daemon that kept our output open.
    output=$(oprofiled --session-dir "$SESSION" 2>&1)
    assert_equal "$output" ""
    local pid
    pid=$(cat "$SESSION/lock")
    assert_equal "$(stat -c %s "$SESSION/lock")" ${#pid}
    [ "$(readlink "/proc/$pid/cwd")" -ef "$SESSION" ]
    [ "$(ps -o sid= -p "$pid")" != "$(ps -o sid= -p $$)" ]
    assert_equal "$(stat -c '%F %a' "$PIPE") $(stat -c %a "$SESSION/samples")" "fifo 600 700"
    emit 100
    assert_share spin 70 100 "tgid:$EMITTED"

    refused "already running on $SESSION (pid $pid)" daemon
    assert_equal "$(status_of pid)" "$pid"
    control --shutdown
    assert_equal "$(cd "$SESSION" && echo *)" "complete_dump oprofiled.commands oprofiled.status samples"
    log_has '^oprofiled started '
    log_has '^Nr. samples: [1-9]'
    log_has '^oprofiled stopped '
}

@test "USR1 and USR2 do nothing, ALRM logs, HUP reopens, and INT ends it with 0" {
    start_daemon
    kill -USR1 "$DAEMON"
    kill -USR2 "$DAEMON"
    kill -ALRM "$DAEMON"
    wait_until log_has '^-- OProfile Statistics --$'
    mv "$SESSION/samples/oprofiled.log" "$SESSION/samples/rotated"
    kill -HUP "$DAEMON"
    wait_until test -e "$SESSION/samples/oprofiled.log"
    emit 100
    kill -INT "$DAEMON"
    wait "$DAEMON"
    assert_share spin 70 100 "tgid:$EMITTED"
}

@test "no thread keeps the capabilities that recording does not use" {
    start_daemon
    local mask masks net_admin=12 sys_module=16 sys_rawio=17 mknod=27
    masks=$(cat "/proc/$DAEMON"/task/*/status | grep -E '^Cap(Prm|Eff|Bnd)')
    while read -r _ mask; do
        assert_equal $((0x$mask & (1 << net_admin | 1 << sys_module | 1 << sys_rawio | 1 << mknod))) 0
    done <<<"$masks"
}

@test "a leftover lock keeps no daemon out, whoever has its pid or reads it" {
    mkdir -m 755 "$SESSION"
    printf %d $$ >"$SESSION/lock"
    spawn /usr/bin/python3 -c 'import fcntl, sys, time
lock = open(sys.argv[1]); fcntl.lockf(lock, fcntl.LOCK_SH); open(sys.argv[2], "w"); time.sleep(600)' \
        "$SESSION/lock" "$BATS_TEST_TMPDIR/held"
    wait_until test -e "$BATS_TEST_TMPDIR/held"
    assert_equal "$(status_of running)" false
    start_daemon
    assert_equal "$(cat "$SESSION/lock")" "$DAEMON"
}

@test "bad flags and events are refused in one line, and leave no daemon" {
    refused no-such-event daemon --events no-such-event
    [ ! -e "$SESSION/lock" ]
    [ ! -e "$PIPE" ]
    refused --frequency daemon --frequency 0
    refused --max-size daemon --max-size lots
    refused "at least 4K" daemon --max-size 500
    refused --duration daemon --duration 0
    refused --max-age daemon --max-age 3fortnights
    refused KEY=VALUE daemon --label colour
    refused "no group" daemon --ipc-group no-such-group
    refused --verbose daemon -V loud
    refused --callgraph daemon --callgraph=lbr
    refused "unexpected 'fp'" daemon --callgraph fp
    refused --kernel-range daemon -r ffff,1
    refused --stack-size daemon --stack-size 1M
    refused --vmlinux daemon -k /no/such/file
    refused --separate daemon --separate-lib=2
    refused 2147483647 daemon --pid 2147483647
}

@test "the old daemon's command line works" {
    start_daemon --separate-lib=1 --separate-kernel=0 --separate-thread=0 --separate-cpu=0 \
        --events=CPU_CLK_UNHALTED:60:0:1000000:0:1:1, --no-vmlinux --xen-image=x -x ibs:1 \
        --image="$EMITTER" --verbose=misc,module
    emit "add_mapping f $RANGE" 100
    assert_equal "$(report_json | jq -r '[.rows[].app] | unique[]')" "$(realpath "$EMITTER")"
    log_has "process [0-9]* was running"
    log_has "added f $CODE"
}

@test "--pid samples only those processes, and ends with them" {
    spawn "$EMITTER" - forever
    local chosen=$SPAWNED
    start_daemon --pid "$chosen"
    emit "@$CODE" 100
    wait_until has_samples spin 20
    kill "$chosen"
    wait "$DAEMON"
    assert_equal "$(samples_where true)" "$(samples_where true "tgid:$chosen")"
}

@test "--cgroup samples only that group, and --label is stored" {
    local mount group
    mount=$(findmnt -nt cgroup2 -o TARGET | head -1)
    group=$mount/oprofiled-test-$$
    [ -n "$mount" ] && mkdir "$group" || skip "cannot make a cgroup"
    start_daemon --cgroup "$group" --label release=1 --label release=2
    emit "@$CODE" 100
    # shellcheck disable=SC2016
    sh -c 'echo $$ >"$1/cgroup.procs" && exec "$2" - 200' - "$group" "$EMITTER"
    stop_daemon
    rmdir "$group"
    assert_share spin 80 100
    assert_share spin 80 100 label:release=2
    assert_no_samples label:release=1
}

@test "idle CPUs are sampled only with --include-idle" {
    start_daemon
    emit 100
    assert_no_samples tgid:0
    stop_daemon
    start_daemon --include-idle
    local deadline=$((SECONDS + 15)) idle_before idle
    read -r _ _ _ _ idle_before _ </proc/stat
    until read -r _ _ _ _ idle _ </proc/stat && report_json tgid:0 >/dev/null; do
        [ $((idle - idle_before)) -lt 10 ] || fail "CPUs were idle for 0.1 s, and not sampled"
        [ $SECONDS -lt $deadline ] || skip "no CPU was idle, by the kernel's account"
        sleep 0.1
    done
}

@test "--max-size and --max-age delete old segments, never a saved profile" {
    local flag
    for flag in --max-size=4k --max-age=1ms; do
        start_daemon
        control --save "kept$flag"
        emit 100
        stop_daemon
        local old=("$SESSION"/samples/current/*) saved=("$SESSION/samples/kept$flag"/*)
        head -c 8192 /dev/zero >>"${old[0]}"
        start_daemon "$flag"
        wait_until test ! -e "${old[0]}"
        stop_daemon
        [ -s "${saved[0]}" ]
    done
}

@test "it tells a service manager when it is ready" {
    run -0 /usr/bin/python3 -c 'import os, socket, subprocess, sys
listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
listener.bind(""); listener.settimeout(60)
os.environ["NOTIFY_SOCKET"] = "@" + listener.getsockname()[1:].decode()
subprocess.run(["oprofiled", "--session-dir", sys.argv[1]], check=True)
print(listener.recv(100).decode())' "$SESSION"
    assert_equal "$output" "READY=1"$'\n'"MAINPID=$(cat "$SESSION/lock")"
}

@test "a full log is set aside, and a flood of bad lines is thinned out" {
    install -dm 755 "$SESSION" "$SESSION/samples"
    truncate -s 4M "$SESSION/samples/oprofiled.log"
    start_daemon
    seq 20000 >"$PIPE"
    assert_equal "$(status_of commands_rejected)" 20000
    assert_between "$(daemon_log | wc -l)" 100 400
    [ -e "$SESSION/samples/oprofiled.log.old" ]
}
