#!/usr/bin/env bats
# bats file_tags=serial

load lib/common
load lib/daemon
load ../workloads/control/common

setup() {
    [ "$(id -u)" = 0 ] || [ "$(cat /proc/sys/kernel/perf_event_paranoid)" -le 2 ] ||
        skip "perf_event_paranoid forbids sampling"
}

start_operf() {
    spawn operf -d "$SESSION" "$@" 2>"$SESSION.stderr"
    OPERF=$SPAWNED
    wait_until grep -qs "Profiler started" "$SESSION.stderr"
}

@test "it profiles a command and its children into ./oprofile_data" {
    cd "$BATS_TEST_TMPDIR"
    ln -s oprofile_data "$SESSION"
    run -0 --separate-stderr operf -t -c -l "$EMITTER" oprofile_data/oprofiled.ipc 200 fork \
        "@$CODE" "add_mapping jit $RANGE pid=%" 200
    assert_equal "$output" ""
    # shellcheck disable=SC2154
    assert_contains "$stderr" $'operf: Profiler started\n\nProfiling done.'
    assert_share spin 35 65
    assert_share jit 35 65
    grep -q '^operf stopped' oprofile_data/samples/operf.log
}

@test "the command has its own words, input, limits, signals and status" {
    # shellcheck disable=SC2016
    local script='echo "$@"; cat; ulimit -n; grep "^Sig[BI]" /proc/self/status; ls /proc/self/fd; exit 7'
    ulimit -Sn 512
    run -7 sh -c "$script" - --callgraph -d x <<<input
    local plain=$output
    run -7 --separate-stderr operf -d "$SESSION" --callgraph sh -c "$script" - --callgraph -d x <<<input
    assert_equal "$output" "$plain"
    run -139 operf -d "$SESSION" -- sh -c 'ulimit -c 0; kill -SEGV $$'
}

@test "the stack flags and --frequency take effect" {
    folded() {
        operf -d "$SESSION" "$@" "$EMITTER" - 100 2>/dev/null || return
        opreport --session-dir "$SESSION" --format=folded
    }
    assert_contains "$(folded -g)" ";main;"
    run -0 folded --callgraph=1
    assert_contains "$output" ";spin "
    assert_lacks "$output" ";main;"
    run -0 folded -g --callgraph=0
    assert_contains "$output" ";spin "
    assert_lacks "$output" ";main;"
    folded --frequency 100
    assert_between "$(samples_of spin)" 3 30
}

@test "each run retires the last one, unless it appends or cannot start" {
    operf -d "$SESSION" "$EMITTER" - 100
    operf -d "$SESSION" "$EMITTER" - "@$CODE" 100
    assert_equal "$(samples_of spin)" 0
    run -127 operf -d "$SESSION" no-such-command
    run -126 operf -d "$SESSION" "$WORKLOADS"
    refused no-such-event operf -d "$SESSION" -e no-such-event touch "$BATS_TEST_TMPDIR/ran"
    [ ! -e "$BATS_TEST_TMPDIR/ran" ]
    operf -d "$SESSION" --append "$EMITTER" - 100
    assert_share spin 30 70
    assert_share spin 70 100 session:previous
}

@test "-p follows a running process until SIGINT, and leaves it running" {
    spawn "$EMITTER" - forever
    local target=$SPAWNED
    start_operf -p "$target"
    wait_until has_samples spin 20
    refused "already running" operf -d "$SESSION" true
    kill -INT "$OPERF"
    wait "$OPERF"
    assert_share spin 80 100
    run -1 has_ended "$target"
}

@test "-p with a command records for as long as that runs, but not the command itself" {
    spawn "$EMITTER" - forever
    local target=$SPAWNED
    # shellcheck disable=SC2016
    run -3 operf -d "$SESSION" -p "$target" sh -c '"$0" - 100; exit 3' "$EMITTER"
    has_samples spin 1
    assert_equal "$(samples_of spin)" "$(samples_of spin "tgid:$target")"
    kill -0 "$target"
}

@test "--duration ends a recording, and a command but no other process" {
    spawn "$EMITTER" - forever
    operf -d "$SESSION" --duration 0.2 -p "$SPAWNED"
    assert_between "$(samples_of spin)" 1 2000
    oprofiled --session-dir "$SESSION" --foreground --duration 100ms --pid "$SPAWNED"
    [ ! -e "$SESSION/lock" ]
    kill -0 "$SPAWNED"
    operf -d "$SESSION" --duration 200ms "$EMITTER" - forever
    assert_between "$(samples_of spin)" 1 2000
}

@test "-s sees everything" {
    need_root
    start_operf -s
    emit 100
    control --shutdown
    wait "$OPERF"
    assert_share spin 70 100 "tgid:$EMITTED"
}

@test "a signal ends the run and the command, and the profile is kept" {
    start_operf "$EMITTER" - forever
    wait_until has_samples spin 20
    kill -TERM "$OPERF"
    local ended=0
    wait "$OPERF" || ended=$?
    assert_equal $ended 143
    assert_share spin 70 100
}

@test "without root it works as far as perf_event_paranoid allows" {
    need_root
    share_commands
    install -dm 755 -o 65534 "$SESSION"
    local paranoid
    paranoid=$(cat /proc/sys/kernel/perf_event_paranoid)
    [ "$paranoid" -le 0 ] || refused perf_event_paranoid as_nobody operf -d "$SESSION" -s
    cp "$EMITTER" "$BATS_TEST_TMPDIR/bin"
    run as_nobody operf -d "$SESSION" emitter - 200
    if [ "$paranoid" -gt 2 ] && [ "$status" != 0 ]; then
        assert_equal "$status" 1
        assert_contains "$output" perf_event_paranoid
    else
        assert_equal "$status" 0
        assert_share spin 70 100
    fi
}

@test "it wants exactly one thing to profile" {
    refused "nothing to profile" operf -d "$SESSION"
    refused "exclude each other" operf -d "$SESSION" -s -p 1
    refused "needs a command" operf -d "$SESSION" --jit -s
    assert_contains "$(operf -u)" --system-wide
}
