#!/usr/bin/env bats
# bats file_tags=serial

load lib/common
load lib/daemon
load ../workloads/control/common

setup() {
    export HOME=$BATS_TEST_TMPDIR
}

@test "a test harness's sequence works, on saved settings" {
    need_root
    opcontrol --init
    opcontrol --setup --session-dir "$SESSION" --no-vmlinux --separate=kernel --buffer-size=1000 \
        --event=cpu-clock:500000 --event page-faults:1000
    opcontrol --reset
    opcontrol --start-daemon
    assert_contains "$(opcontrol --status)" "Daemon paused: pid $(cat "$SESSION/lock")"
    emit "@$CODE" 50
    assert_equal "$(status_of samples)" 0
    opcontrol --no-vmlinux --start
    emit 100
    opcontrol --stop
    local samples
    samples=$(status_of samples)
    emit 50
    opcontrol --dump
    assert_equal "$(status_of samples)" "$samples"
    assert_share spin 70 100 "$EMITTER" event:cpu-clock
    refused "--shutdown first" opcontrol --start --frequency 10
    opcontrol -h
    opcontrol --deinit
    assert_equal "$(control --status --format=json | jq -c '[.running, .sampling, .pid]')" "[false,false,null]"
}

@test "--save and --reset begin a new profile, and names carry over" {
    need_root
    start_daemon
    send "add_mapping jit $RANGE"
    emit 100
    control --save before
    refused "already exists" control --save before
    refused "cannot name" control --save ../outside
    emit "@$CODE" 100
    assert_share spin 70 100 "$EMITTER" session:before
    assert_share jit 70 100 "$EMITTER"
    control --reset
    assert_no_samples "$EMITTER"
    emit "@$CODE" 100
    stop_daemon
    assert_share jit 70 100 "$EMITTER"
    control --save after
    assert_equal "$(cd "$SESSION/samples" && echo * .[a-z]*)" "after before current oprofiled.log .[a-z]*"
}

@test "without a daemon nothing blocks, not even on a leftover pipe" {
    mkdir "$SESSION"
    mkfifo "$PIPE" "$SESSION/oprofiled.control"
    refused "no daemon is running" control --dump
    refused "no daemon is running" control --stop
    refused "no profile" control --save x
    control --shutdown
    assert_contains "$(control --status)" "Daemon not running"
    refused "nothing to do" opcontrol
    refused "only --status" control --dump --format=json
}

@test "a suspended daemon is reported, and can be shut down" {
    need_root
    start_daemon
    kill -STOP "$DAEMON"
    refused SIGCONT control --dump
    stop_daemon
}

@test "settings are checked, saved, restored to defaults, and read from OProfile's file" {
    local file=$HOME/.oprofile/daemonrc
    control --status
    refused --frequency control --frequency often
    [ ! -e "$file" ]
    (cd "$HOME" && opcontrol --session-dir "my dir" --callgraph --frequency 99)
    assert_equal "$(opcontrol --status)" "Daemon not running
Session-dir: $HOME/my dir
Frequency: 99
Call graph: dwarf"
    opcontrol --frequency= -c 0
    run -1 grep FREQUENCY "$file"

    printf '\xef\xbb\xbfSESSION_DIR=%s\r\n\r\nCHOSEN_EVENTS_0=a:1\rCHOSEN_EVENTS_1 = b:2\r\nNR_CHOSEN=2' \
        "$SESSION" >"$file"
    assert_equal "$(opcontrol --status | tail -2)" "Session-dir: $SESSION
Events: a:1,b:2"
    echo $'\nnonsense' >>"$file"
    refused "daemonrc:6" opcontrol --status
}

@test "a comment after a saved value is dropped, and a # inside one is kept" {
    local line dir
    mkdir -p "$HOME/.oprofile"
    for line in 'SESSION_DIR=/a#b  # on the "big" disk' $'SESSION_DIR = "/a#b"\t# a "note"' \
        "export SESSION_DIR='/a#b' #"; do
        printf '%s\nFREQUENCY= # the default\n' "$line" >"$HOME/.oprofile/daemonrc"
        assert_equal "$(opcontrol --status)" $'Daemon not running\nSession-dir: /a#b'
    done
    for dir in "$HOME/a #b" "$HOME/\"a\" #b" "$HOME/'a' #b"; do
        opcontrol --session-dir "$dir"
        assert_equal "$(opcontrol --status | tail -1)" "Session-dir: $dir"
    done
}

@test "--list-events is ophelp" {
    assert_equal "$(opcontrol -l)" "$(ophelp)"
}
