#!/usr/bin/env bats
# CPython's frames, briefly. tests/slow and tests/runtimes have the rest.
#
# packages: python3

load lib/common
load lib/daemon
load lib/stacks
load lib/runtimes
load ../workloads/python/common

@test "operf -g gives Python's functions between the native ones" {
    need_bpf
    need_command /usr/bin/python3
    profile_stacks -g /usr/bin/python3 -S "$KNOWN" shares,through_c,forks,churn 0.1
    assert_known_stacks key in_child odd
    assert_callers ';key;burn' ';_start;.*;through_c;.+;reducer;.+;key;burn' 95
}

@test "--runtimes=none leaves the interpreter's own frames, and a wrong name is refused" {
    need_root
    need_command /usr/bin/python3
    profile_stacks -g --runtimes=none /usr/bin/python3 -S "$KNOWN" shares 0.1
    assert_contains "$(cat "$FOLDED")" _PyEval_EvalFrameDefault
    assert_lacks "$(cat "$FOLDED")" burn
    run -1 operf -d "$SESSION" --runtimes=python,cobol true
    assert_contains "$output" '--runtimes does not know "cobol"'
}

@test "the list of runtimes that run now goes with the daemon" {
    need_bpf
    need_command /usr/bin/python3
    spawn /usr/bin/python3 -S -c 'import time; time.sleep(600)'
    local python=$SPAWNED
    start_daemon --callgraph --pid "$python"
    wait_until is_followed "$python"
    [ -s "$SESSION/samples/oprofiled.runtimes" ]
    stop_daemon
    [ ! -e "$SESSION/samples/oprofiled.runtimes" ]
}
