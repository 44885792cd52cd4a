#!/usr/bin/env bats
# The real runtimes, each by the recipe in doc/runtimes.md.
# packages: nodejs:node default-jdk-headless:javac pypy3 luajit llvm-runtime:lli clang python3
# conda: python313 python=3.13
# bats file_tags=serial

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/jit

setup_file() {
    ! command -v javac >/dev/null || javac -d "$BATS_FILE_TMPDIR" "$JIT/Hot.java"
}

setup() {
    mkdir "$BATS_TEST_TMPDIR/work"
    cd "$BATS_TEST_TMPDIR/work" || return
    HOT_METHOD='.symbol == "int Hot.hot(int, java.lang.String[])"'
}

teardown() {
    end_spawned
}

need_agent() {
    need_command java javac
    [ -e "$AGENTS/libjvmti_oprofile.so" ] || skip "the JVMTI agent was not built"
}

# with_pid COMMAND...: profiles it, sets $PID, and then removes its perf map.
with_pid() {
    # shellcheck disable=SC2016 # the inner shell expands these
    profile sh -c 'echo $$ >pid; exec "$@"' sh "$@"
    PID=$(cat pid)
    rm -f "/tmp/perf-$PID.map"
}

# assert_hot_line FILE: the marked line has more samples than any other line of that file.
assert_hot_line() {
    local hottest
    hottest=$(opreport --session-dir "$SESSION" -gd | awk -v file="$1:" '
        /^ / { for (i = 3; i <= NF; i++) if (index($i, file)) sum[$i] += $2 }
        END { for (place in sum) print sum[place], place }' | sort -n | tail -n 1)
    assert_equal "${hottest##*:}" "$(line_of "$1")"
}

@test "Node: functions that reuse addresses get the right names, from the perf map alone" {
    need_command node
    with_pid node --perf-basic-prof --expose-gc "$JIT/churn.js" 3
    assert_all_named
    run -0 python3 "$JIT/judge_churn.py" "$SESSION"
    assert_between "$output" 99 100 "the share with the right name"
}

@test "Node: operf --jit gives names and lines, through a child, and leaves nothing" {
    need_command node
    # shellcheck disable=SC2016 # the inner shell expands these
    profile --jit sh -c 'node "$0" 1 & echo $! >../pid; wait' "$JIT/hot.js"
    assert_all_named
    assert_generated '(.symbol | test("^JS:.?hot ")) and (.file | endswith("hot.js"))' 70 100 -g
    assert_equal "$(report_json | jq '[.rows[] | select(.symbol | test("^JS:.?hot "))] | length')" 1
    assert_hot_line hot.js
    assert_equal "$(ls -A)" ""
    [ ! -e "/tmp/perf-$(cat ../pid).map" ]
}

@test "Node: a killed process keeps its names, and a V8 log that was asked for stays" {
    need_command node
    run -137 profile --jit node --log-code "$JIT/hot.js" 0.5 kill
    grep -q code-creation isolate-*.log
    assert_all_named
}

@test "Node: operf --jit leaves stdout alone where the working directory is read-only" {
    need_root
    need_command node
    unshare -m true || skip "needs mount namespaces"
    # shellcheck disable=SC2016 # the inner shell expands these
    run -0 --separate-stderr unshare -m sh -c 'mount --bind -o ro . . && cd "$PWD" &&
        operf -d "$0" --jit node "$1" 0.3' "$SESSION" "$JIT/hot.js"
    assert_equal "$output" ""
    assert_all_named
}

@test "Node: with no switch and not followed, opreport names the runtime and the switch" {
    need_command node
    profile --runtimes=none node "$JIT/hot.js" 0.5
    run -0 --separate-stderr opreport --session-dir "$SESSION" -l
    # shellcheck disable=SC2154 # run sets it
    assert_contains "$stderr" --perf-basic-prof
}

@test "Java: operf --jit gives methods, stubs and the lines of inlined methods" {
    need_agent
    profile --jit java -cp "$BATS_FILE_TMPDIR" Hot 1
    assert_all_named
    assert_generated "$HOT_METHOD and .file == \"Hot.java\"" 60 100 -g
    assert_generated '.symbol == "Interpreter"' 0.01 40
    assert_equal "$(report_json | jq "[.rows[] | select($HOT_METHOD)] | length")" 1
    assert_hot_line Hot.java
}

@test "Java: the map that HotSpot writes at its exit names the run" {
    need_command java javac
    with_pid java -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:-TieredCompilation \
        -cp "$BATS_FILE_TMPDIR" Hot 1
    assert_all_named
}

@test "Java: --attach-jvm names another user's JVM, with the code that it already has" {
    need_root
    need_agent
    share_tmpdir
    chmod -R a+rX "$BATS_FILE_TMPDIR"
    chmod a+rwx .
    spawn env JITDUMPDIR="$PWD" setpriv --reuid=65534 --regid=65534 --clear-groups \
        java -cp "$BATS_FILE_TMPDIR" Hot 0.7 warm go
    local jvm=$SPAWNED
    wait_until test -e warm
    start_daemon
    control --attach-jvm "$jvm"
    control --attach-jvm "$jvm"
    touch go
    wait "$jvm"
    assert_all_named "tgid:$jvm"
    assert_generated "$HOT_METHOD" 60 100 "tgid:$jvm"
}

@test "Java: --attach-jvm reaches into a container" {
    need_root
    need_agent
    unshare -mpf true || skip "needs namespaces"
    start_daemon
    cp "$BATS_FILE_TMPDIR/Hot.class" .
    # shellcheck disable=SC2016 # the inner shell expands $0
    spawn unshare -mpf --mount-proc --kill-child sh -c 'mount -t tmpfs box "$0"
        mount -t tmpfs box /tmp; cp Hot.class /tmp; exec java -cp /tmp Hot 0.5 /tmp/warm /tmp/go' "$AGENTS"
    local box=$SPAWNED jvm
    wait_until pgrep -P "$box" -x java
    jvm=$(pgrep -P "$box" -x java)
    wait_until test -e "/proc/$jvm/root/tmp/warm"
    control --attach-jvm "$jvm"
    touch "/proc/$jvm/root/tmp/go"
    wait "$box"
    assert_all_named "tgid:$jvm"
}

@test "Java: --attach-jvm leaves alone what is not a JVM" {
    need_agent
    spawn sleep 60
    run -1 control --attach-jvm "$SPAWNED"
    assert_contains "$output" "is not a JVM"
    run -1 has_ended "$SPAWNED"
}

@test "CPython: operf --jit -g shows Python functions as callers" {
    local python=$OP_TOOLS/python313/bin/python3
    [ -x "$python" ] || skip "needs CPython 3.12 or later"
    profile --jit -g --runtimes=none "$python" "$JIT/hot.py" 1
    opreport --session-dir "$SESSION" --format=folded >stacks
    assert_between "$(awk '{ all += $NF } /py::outer:.*py::hot:/ { both += $NF }
        END { print 100 * both / all }' stacks)" 85 100 "the share under outer and hot"
    assert_between "$(awk '{ all += $NF } /anon \(tgid/ { unnamed += $NF }
        END { print 100 * unnamed / all }' stacks)" 0 1 "the share with unnamed code"
}

@test "PyPy: operf --jit names loops and bridges" {
    need_command pypy3
    # shellcheck disable=SC2016 # the inner shell expands these
    profile --jit sh -c 'echo $$ >pid; exec pypy3 "$0" 0.7' "$JIT/hot.py"
    assert_all_named
    assert_generated '(.symbol | startswith("pypy:hot ")) and (.file | endswith("hot.py"))' 20 100 -g
    [ ! -e "/tmp/pypy-$(cat pid).log" ]
}

@test "PyPy: the adapter feeds the pipe" {
    need_root
    need_command pypy3
    start_daemon
    spawn env PYPYLOG=jit-backend-addr:jit.log pypy3 "$JIT/hot.py" 0.7
    "$OP_SOURCE/scripts/pypy-adapter" --session-dir "$SESSION" --pid "$SPAWNED" jit.log
    assert_all_named "tgid:$SPAWNED"
    assert_equal "$(status_of commands_rejected)" 0
    stop_daemon
    run -1 "$OP_SOURCE/scripts/pypy-adapter" --session-dir "$SESSION" --pid "$$" jit.log
    assert_contains "$output" "no daemon reads"
}

@test "LuaJIT: the adapter feeds the pipe, and is harmless without a daemon" {
    need_root
    need_command luajit
    export OPROFILED_SESSION_DIR=$SESSION LUA_INIT=@$OP_SOURCE/scripts/luajit-adapter.lua
    luajit "$JIT/hot.lua" 0.05
    cp "$JIT/hot.lua" 'a "hot" one.lua'
    start_daemon
    spawn luajit 'a "hot" one.lua' 0.7
    wait "$SPAWNED"
    assert_all_named "tgid:$SPAWNED"
    assert_generated '.symbol == "lua:a \"hot\" one.lua:4" and .line == 4' 90 100 -g "tgid:$SPAWNED"
}

@test "LLVM: lli's jitdump gives names and lines" {
    need_command lli clang
    clang -g -O1 -fno-unroll-loops -S -emit-llvm -o hot.ll "$JIT/hot_ir.c"
    profile --jit lli -jit-kind=mcjit hot.ll
    assert_all_named
    assert_named hot 100
    assert_hot_line hot_ir.c
}
