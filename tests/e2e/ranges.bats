#!/usr/bin/env bats
# A JIT that really emits machine code, named over the pipe.
# bats file_tags=serial

load lib/common
load lib/daemon

JIT=$OP_BUILD/examples/tiny-jit

setup() {
    need_root
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_spawned
}

@test "A for 1 s and then B for 2 s at one address are 33% and 67%" {
    start_daemon
    spawn "$JIT" --pipe "$SESSION/oprofiled.ipc" A:1 B:2 >ranges
    wait "$SPAWNED"
    assert_equal "$(cut -d' ' -f2 ranges | sort -u | wc -l)" 1
    assert_share A 28 38 "tgid:$SPAWNED"
    assert_share B 61 72 "tgid:$SPAWNED"
}

@test "the line that opreport suggests names the code of a process that has ended" {
    start_daemon
    spawn "$JIT" unnamed:0.5 >/dev/null
    wait "$SPAWNED"
    assert_between "$(share_where '.kind == "unknown"' "tgid:$SPAWNED")" 85 100
    local line
    line=$(opreport --session-dir "$SESSION" "tgid:$SPAWNED" 2>&1 >/dev/null |
        grep -o "add_mapping .* pid=$SPAWNED")
    send "$line"
    assert_between "$(share_where '.kind == "jit"' "tgid:$SPAWNED")" 85 100
    stop_daemon
    assert_between "$(share_where '.kind == "jit"' "tgid:$SPAWNED")" 85 100
}

@test "the demo names its JIT's code" {
    run env OP_BIN="$OP_BUILD/bin" "$OP_SOURCE/scripts/demo"
    assert_equal "$status" 0
    assert_between "$(awk '$1 ~ /^[0-9]+$/ && $NF == "hot_loop" { print $1 }' <<<"$output")" 1500 2500
}
