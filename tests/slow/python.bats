#!/usr/bin/env bats
# Debian's CPython, which is stripped, as a service that nobody prepared for profiling.
#
# packages: python3 libpython3-dev gcc
# bats file_tags=serial

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/stacks
load ../e2e/lib/runtimes
load ../workloads/python/common

PYTHON=/usr/bin/python3

setup() {
    need_bpf
    need_command $PYTHON
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_spawned
}

# user_time PID: in hundredths of a second.
user_time() {
    awk '{ print $14 }' "/proc/$1/stat"
}

# has_run_for_a_while PID [USER_TIME]
has_run_for_a_while() {
    [ "$(user_time "$1")" -ge "${2:-20}" ]
}

@test "every kind of call gives the true stack" {
    check_python $PYTHON
}

@test "so it does where libpython is a library" {
    echo 'int Py_BytesMain(int, char **); int main(int c, char **v) { return Py_BytesMain(c, v); }' >host.c
    cc -o host host.c "-l$(basename "$(readlink -f $PYTHON)")"
    PYTHONHOME=/usr check_python ./host
}

@test "operf -g -p gives a running service its shares and lines, and never stops it" {
    spawn $PYTHON -S "$KNOWN" shares 60
    wait_until has_run_for_a_while "$SPAWNED" 40
    local service=$SPAWNED switches
    switches=$(voluntary_switches "$service")
    spawn operf -d "$SESSION" -g -p "$service" 2>stderr
    wait_until grep -q "Profiler started" stderr
    wait_until has_run_for_a_while "$service" $(($(user_time "$service") + 70))
    kill -INT "$SPAWNED"
    wait "$SPAWNED"
    fold_session
    assert_all_stacks_known heavy light
    assert_between "$(share ';shares;' ';heavy;')" 67 83 "the share of heavy"
    assert_burn_lines
    fold_session --frames=source
    assert_callers ';heavy;' '^[^;]*;<module>;run_scenarios;repeat;shares;heavy;burn [0-9]+$' 99
    fold_session --frames=native
    assert_callers . ';_start;.*;_PyEval_EvalFrameDefault' 99
    assert_lacks "$(cat "$FOLDED")" burn
    assert_not_stopped "$service" "$switches"
}

@test "the daemon follows another user's service in a container, and lists it" {
    unshare -mpf true || skip "needs namespaces"
    share_tmpdir
    mkdir box
    spawn unshare -mpf --kill-child sh -ec "mount -t tmpfs box box; cp $PYTHON $KNOWN box; PYTHONHOME=/usr \
        exec setpriv --reuid=65534 --regid=65534 --clear-groups --pdeathsig=KILL box/python3 -S box/known.py through_c 60"
    wait_until pgrep -P "$SPAWNED" -x python3
    local service
    service=$(pgrep -P "$SPAWNED")
    wait_until has_run_for_a_while "$service"
    start_daemon --callgraph
    wait_until is_followed "$service"
    control --status | grep -E "^Followed: CPython 3\.[0-9]+\.[0-9]+ in $PWD/box/python3 \(pid $service\)\$"
    cp "$OP_BUILD/bin/opcontrol" .
    assert_equal "$(as_nobody ./opcontrol --session-dir "$SESSION" --status --format=json | jq -c '[.running, .runtimes]')" \
        '[true,null]'
    # The first reports may come before the tables and names do, and then cut a few stacks short.
    wait_until has_samples burn 100 "tgid:$service"
    control --reset
    wait_until has_samples burn 100 "tgid:$service"
    fold_session "tgid:$service"
    assert_all_stacks_known key
    kill -KILL "$service"
    wait_until has_ended "$service"
    run -4 runtime_status "$service"
}

@test "samples keep their frames if their unwind tables come long after the process has ended" {
    spawn $PYTHON -S "$KNOWN" shares 60
    local service=$SPAWNED loader
    wait_until has_run_for_a_while "$service"
    kill -STOP "$service"
    start_daemon --callgraph --pid "$service,$$"
    wait_until is_followed "$service"
    loader=$(pgrep -o -P "$DAEMON")
    kill -STOP "$loader"
    kill -CONT "$service"
    wait_until has_run_for_a_while "$service" $(($(user_time "$service") + 20))
    kill -KILL "$service"
    sleep 5 # A process is retired two seconds after its end, and that is noticed within two more.
    kill -CONT "$loader"
    stop_daemon
    fold_session "tgid:$service"
    assert_known_stacks heavy light
}

@test "a profiler in a PID namespace of its own finds the frames too" {
    unshare -mpf --mount-proc true || skip "needs namespaces"
    unshare -mpf --mount-proc operf -d "$SESSION" -g $PYTHON -S "$KNOWN" shares 0.2
    fold_session
    assert_known_stacks heavy
}

@test "a program that an interpreter execs does not get its frames" {
    profile_stacks -g $PYTHON -S -c '
import os, sys, time
def before():
    while time.process_time() < 0.3: pass
    os.execv(sys.executable, ["python3", "-S", sys.argv[1], "shares", "0.3"])
before()' "$KNOWN"
    assert_known_stacks heavy
    assert_callers ';before' '^[^;]*;[^ ]*<module>;before' 100
    run -1 grep 'before.*run_scenarios' "$FOLDED"
}

@test "the oldest of 500 threads is found, and a stack too deep for one record is marked" {
    profile_stacks -g $PYTHON -S -c '
import sys, threading, time
def spin():
    end = time.thread_time() + 0.2
    while time.thread_time() < end: pass
def oldest(): spin()
def descend(depth): return descend(depth - 1) if depth else spin()
for _ in range(500): threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
oldest()
sys.setrecursionlimit(5000)
descend(3000)'
    assert_callers ';oldest;' ';_start;.*;<module>;oldest;spin' 99
    assert_callers ';descend;spin' '^[^;]*;\[truncated\];descend;descend;'
}

@test "frame-pointer stacks and a second event have the functions too" {
    profile_stacks --callgraph=fp --events cpu-clock,task-clock $PYTHON -S "$KNOWN" shares 0.2
    for event in cpu-clock task-clock; do
        fold_session "event:$event"
        assert_known_stacks heavy
    done
}

@test "functions keep their names when the sandbox that reads memory is killed" {
    spawn $PYTHON -S "$KNOWN" churn 60
    local service=$SPAWNED
    start_daemon --callgraph --pid "$service"
    wait_until has_samples burn 50
    pgrep -P "$DAEMON" | xargs kill -KILL
    wait_until has_samples burn $(($(samples_of burn) + 100))
    is_followed "$service"
    fold_session
    assert_callers ';odd;.*burn' ';made_[0-9]*[13579]__odd;odd;' 95
}

@test "the status says why a runtime is not followed" {
    spawn $PYTHON -S "$KNOWN" shares 60
    local service=$SPAWNED
    wait_until has_run_for_a_while "$service"
    start_daemon --pid "$service"
    wait_until runtime_status "$service"
    control --status | grep -E '^Not followed: CPython .*--callgraph'
    wait_until has_samples _PyEval_EvalFrameDefault 1
    fold_session
    grep 'CPython .* is not followed.*--callgraph' "$NOTICES"
    stop_daemon
    start_daemon --pid "$service" --callgraph --runtimes java
    wait_until runtime_status "$service"
    assert_equal "$(runtime_status "$service" | jq -c '[.runtime, .followed, .reason]')" \
        '["python",false,"--runtimes leaves it out"]'
}

@test "an ordinary user gets native frames, and one notice that says what is missing" {
    [ "$(cat /proc/sys/kernel/perf_event_paranoid)" -le 2 ] || skip "users may not sample here"
    share_tmpdir
    mkdir -m 777 open
    cp -r "$OP_BUILD/bin" "$OP_BUILD/lib" "$KNOWN" .
    SESSION=$PWD/open/session
    as_nobody bin/operf -d "$SESSION" -g $PYTHON -S known.py shares,forks 0.2
    assert_equal "$(grep -c 'CPython.*is not followed.*BPF.*run as root' "$SESSION/samples/operf.log")" 1
    fold_session
    assert_equal "$(grep -c 'CPython.*is not followed' "$NOTICES")" 1
    assert_callers _PyEval_EvalFrameDefault ';_start;' 95
}
