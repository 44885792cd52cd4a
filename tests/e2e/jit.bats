#!/usr/bin/env bats
# Perf maps, jitdumps and libopagent, with a toy JIT that does exactly what each test needs.
# packages: util-linux mount binutils
# bats file_tags=serial

load lib/common
load lib/daemon
load lib/jit

setup_file() {
    build_with_agent toy_jit
    build_with_agent agent_host
}

setup() {
    [ "$(uname -m)" = x86_64 ] || skip "the toy JIT generates x86-64 code"
    cd "$BATS_TEST_TMPDIR" || return
    export JITDUMPDIR=$BATS_TEST_TMPDIR
}

teardown() {
    local file
    end_spawned
    for file in "$BATS_TEST_TMPDIR"/*.pid; do
        [ ! -s "$file" ] || rm -f "/tmp/perf-$(cat "$file").map"
    done
}

toy() {
    profile "$TOY" pid toy.pid "$@"
}

@test "two functions at one address each get their own time" {
    toy map 0 A run 0 150 map 0 B run 0 300
    assert_named A 33
    assert_named B 67
}

@test "a map written at the end, and a snapshot written over it, name the earlier samples" {
    toy run 0 100 map 0 A run 1 100 truncate map 1 B run 2 100 truncate map 2 C
    assert_named A 33
    assert_named B 33
    assert_named C 33
}

@test "a fork inherits names and adds its own, and an exec clears them" {
    # A line is dated by when its write is noticed, so the parent works a while before it forks.
    toy map 0 inherited map 1 before run 1 100 fork pid child.pid run 0 100 map 0 own run 0 100 exec run 0 100
    assert_named inherited 25
    assert_named own 25
    assert_generated '.kind != "jit"' 17 33
}

@test "odd lines, written byte by byte, are all read" {
    toy text $'0x10000000 0x100 a name with spaces\r\n10000100 0 empty\nnonsense\n' \
        text $'10000100 100 replaced\n10000100 100 x\n' run 0 100 run 1 100
    assert_named "a name with spaces" 50
    assert_named x 50
}

@test "code in a memfd that is mapped twice is named" {
    profile "$TOY" memfd pid toy.pid map 0 doubled run 0 100
    assert_named doubled 100
}

@test "code in a memfd stays generated code when it runs from a private mapping" {
    profile "$TOY" private-memfd run 0 100
    assert_between "$(samples_where '.image | startswith("anon")')" 30 1000
    assert_equal "$(samples_where '.image | contains("memfd")')" 0
}

@test "a stale map is ignored" {
    # shellcheck disable=SC2016 # the inner shell expands these
    profile sh -c 'echo "10000000 1000 stale" >stale; touch -d -1hour stale
        mv stale /tmp/perf-$$.map; exec "$0" pid toy.pid run 0 100' "$TOY"
    assert_generated '.kind == "jit"' 0 0
}

@test "a buffered jitdump names samples by its own times, despite a junk header and a torn end" {
    toy dump . load 0 A flush run 0 100 load 0 B run 0 100 move 0 1 run 1 100 run 0 100 tear
    assert_named A 25
    assert_named B 50
    assert_generated '.kind != "jit"' 17 33
    assert_equal "$(samples_where '.image | test("jit-.*dump")')" 0
}

@test "a jitdump that starts over after an exec is read again" {
    toy dump . load 0 first flush run 0 100 exec dump . load 0 second run 0 100
    assert_named first 50
    assert_named second 50
}

@test "libopagent gives names, lines and unloads, also in a fork" {
    toy agent 0 f run 0 100 agent 1 f run 1 100 fork agent 1 g run 1 100 unload 0 run 0 100
    assert_equal "$(report_json | jq '[.rows[] | select(.symbol == "f")] | length')" 1
    assert_named f 50
    assert_named g 25
    assert_generated '.kind != "jit"' 17 33
    assert_generated '.file == "toy.src" and .line == 7' 67 83 -g
    run -0 opreport --session-dir "$SESSION" -gd
    assert_contains "$output" toy.src:9
}

@test "libopagent keeps its contract without a daemon, whatever its host does" {
    "$BATS_FILE_TMPDIR/agent_host"
    assert_contains "$(readelf -d "$AGENTS/libopagent.so")" "soname: [libopagent.so.1]"
    assert_equal "$(nm -D --defined-only "$AGENTS/libopagent.so" | grep -c ' T ')" 7
}

@test "libopagent works where no folder is writable" {
    need_root
    unshare -m true || skip "needs mount namespaces"
    # shellcheck disable=SC2016 # the inner shell expands $0
    JITDUMPDIR=/proc profile unshare -m sh -c 'for folder in /tmp /var/tmp; do
        mount --bind -o ro $folder $folder; done; exec "$0" agent 0 f run 0 300' "$TOY"
    assert_named f 100
}

@test "a daemon that starts later reads an unprivileged process's map and agent" {
    need_root
    share_tmpdir
    chmod a+rx "$BATS_FILE_TMPDIR"
    chmod a+rwx .
    spawn setpriv --reuid=65534 --regid=65534 --clear-groups "$TOY" map 0 replaced map 0 mapped \
        agent 1 announced pid toy.pid await go run 0 150 run 1 150
    local toy=$SPAWNED
    wait_until test -s toy.pid
    start_daemon
    touch go
    wait "$toy"
    assert_named mapped 50 "tgid:$toy"
    assert_named announced 50 "tgid:$toy"
}

@test "two containers that have ended are named from their own perf-1.map" {
    need_root
    unshare -mpf true || skip "needs namespaces"
    start_daemon
    local name boxes=()
    for name in left right; do
        # The working directory still leads to the toy once /tmp is covered.
        # shellcheck disable=SC2016 # the inner shell expands these
        spawn unshare -mpf sh -c 'cd "$0"; mount -t tmpfs box /tmp
            LD_LIBRARY_PATH=. exec ./toy_jit map 0 "$1" run 0 150 run 1 150 map 1 "late $1"' \
            "$BATS_FILE_TMPDIR" "$name"
        boxes+=("$SPAWNED")
    done
    wait "${boxes[@]}"
    for name in left right "late left" "late right"; do
        assert_between "$(samples_of "$name")" 90 220 "the samples of $name"
    done
}

@test "an ended container gets no name from a later one with the same /tmp and pid" {
    need_root
    unshare -mpf true || skip "needs namespaces"
    mkdir tmp
    # shellcheck disable=SC2016 # the inner shells expand these
    profile sh -c 'for steps in "run 0 100" "map 0 later run 0 100"; do
        unshare -mpf sh -c "$1" "$0" "$PWD/tmp" "$steps"; done' "$BATS_FILE_TMPDIR" \
        'cd "$0"; mount --bind "$1" /tmp; LD_LIBRARY_PATH=. exec ./toy_jit $2'
    assert_named later 50
}

@test "another user's map is refused, and the log says so without quoting it" {
    need_root
    start_daemon
    spawn "$TOY" pid toy.pid await go run 0 100
    local toy=$SPAWNED
    echo "10000000 1000 planted" >planted
    chown 65534 planted
    cp -p planted "/tmp/planted-$toy"
    mv "/tmp/planted-$toy" "/tmp/perf-$toy.map"
    touch go
    wait "$toy"
    assert_generated '.kind == "jit"' 0 0 "tgid:$toy"
    assert_contains "$(daemon_log)" "process $toy: refused its perf map: it belongs to neither"
    assert_lacks "$(daemon_log)" planted
}

@test "operf --jit keeps the user's settings, and deletes what was written" {
    unset JITDUMPDIR
    # shellcheck disable=SC2016 # the inner shell expands these
    NODE_OPTIONS=--no-warnings profile --jit sh -c 'echo "$NODE_OPTIONS" >options
        echo "$JITDUMPDIR" >folder; "$0" pid short.pid map 0 gone
        "$0" pid toy.pid map 0 A dump . load 1 B agent 2 C run 0 80 run 1 80 run 2 80' "$TOY"
    assert_all_named
    [[ $(cat options) == --perf-*" --no-warnings" ]]
    [ ! -e "$(cat folder)" ]
    [ ! -e "/tmp/perf-$(cat toy.pid).map" ]
    [ ! -e "/tmp/perf-$(cat short.pid).map" ]
    assert_lacks "$(ls)" jit-
}
