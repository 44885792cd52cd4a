#!/usr/bin/env bats
# Static probes as events of operf and oprofiled, and the daemon's own probes.
# packages: gcc g++ binutils jq
# bats file_tags=serial

load lib/common
load lib/daemon
load lib/probe

setup_file() {
    compile hits gcc -O2 hits.c -ldl
    compile libplugin.so gcc -O2 -shared -fPIC plugin.c
}

setup() {
    need_uprobes
    cd "$BATS_FILE_TMPDIR" || return
    TMP=$BATS_TEST_TMPDIR
}

teardown() {
    end_spawned
}

@test "who throws all these exceptions is one command and one report" {
    compile throws g++ -O1 throws.cc
    mkdir -p lib
    cp "$(g++ -print-file-name=libstdc++.so.6)" lib/
    readelf -n lib/libstdc++.so.6 | grep -q libstdcxx || skip "this libstdc++ has no probes"
    LD_LIBRARY_PATH=$PWD/lib operf -d "$SESSION" -g --events sdt:libstdc++:libstdcxx:throw ./throws
    assert_equal "$(opreport --session-dir "$SESSION" --format=folded | sed 's/.*;main;//' | sort | xargs)" \
        "often;__cxa_throw 300 seldom;__cxa_throw 100"
}

@test "operf has a sample for each hit of threads and children" {
    operf -d "$SESSION" --events sdt:./hits:hits:tick ./hits family 1000
    assert_equal "$(samples_of loop)" 6000
}

@test "the daemon raises a semaphore in a library that is opened later" {
    start_daemon --events "sdt:$PWD/libplugin.so:plugin:fired"
    ./hits plugin 100 ./libplugin.so
    wait_until has_samples plugin_fire 100
    assert_equal "$(samples_where true)" 101
    stop_daemon
}

@test "an unknown probe event lists the near matches" {
    run -1 operf -d "$SESSION" --events sdt:./hits:hits:tock ./hits loop 1
    assert_contains "$output" "nearest: hits:tick"
}

@test "the daemon's probes report a miss, a mapping and a flush" {
    need_x86_64
    compile nameless gcc nameless.c
    spawn ./nameless >"$TMP/address"
    program=$SPAWNED
    wait_until test -s "$TMP/address"
    address=$(<"$TMP/address")
    start_daemon --pid "$program"
    spawn opprobe trace --format=json -s 3 -o "$TMP/trace" 'oprofiled:*' --pid "$DAEMON" 2>"$TMP/notices"
    wait_until grep -q attached "$TMP/notices"

    wait_until grep -qF "\"miss\", \"args\": [$program, $address]" "$TMP/trace"
    send "$(printf 'add_mapping named 0x%x 0x%x pid=%d' "$address" $((address + 2)) "$program")"
    wait_until grep -qF "\"mapping_added\", \"args\": [$program, $address, $((address + 2)), \"named\"]" "$TMP/trace"
    control --dump
    wait_until grep -q '"flush", "args": \[[0-9]*, [0-9]*\]' "$TMP/trace"
    stop_daemon
    wait "$SPAWNED"
}
