#!/usr/bin/env bats
# Debian's JVM, as a service that nobody prepared for profiling.
#
# packages: default-jdk-headless:javac python3 gcc libc6-dev

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/stacks
load ../e2e/lib/runtimes
load ../workloads/java/common

setup_file() { build_known; }
setup() { setup_java; }
teardown() { end_spawned; }

# user_time PID: in hundredths of a second.
user_time() { awk '{ print $14 }' "/proc/$1/stat"; }
has_run_for() { [ "$(user_time "$1")" -ge "$2" ]; }

# assert_hottest_line SYMBOL TEXT: most of the symbol's samples are at the line that has the text.
assert_hottest_line() {
    local lines
    lines=$(opreport --session-dir "$SESSION" --details --debug-info --include-symbols "$1" |
        awk '/^ / && $4 ~ /^Known.java:/ { sum[$4] += $2 } END { for (p in sum) print sum[p], p }')
    assert_equal "$(sort -n <<<"$lines" | tail -1 | cut -d: -f2)" "$(line_of "$KNOWN" "$2")"
}

@test "every kind of call gives the true stack" {
    check_java java
}

@test "so it does in the interpreter alone, with lines" {
    check_java java -Xint
    assert_hottest_line 'int Known.burn(int)' "burn's loop"
    assert_equal "$(report_json | jq -r '.rows[] | select(.symbol == "int Known.burn(int)") | .image')" '[java]'
}

@test "our agent gives the same stacks, with no doubled frames" {
    [ -e "$OP_BUILD/lib/libjvmti_oprofile.la" ] || skip "the JVMTI agent was not built"
    profile_java --jit java "${RUN_KNOWN[@]}" shares,throughC 0.3
    assert_known_stacks heavy light calledBack
    assert_callers 'Known.heavy;.*burn' ';int Known.shares;int Known.heavy;int Known.burn[; ]' 95
    assert_lacks "$(cat "$FOLDED")" 'Known.burn;int Known.burn'
}

@test "code that is freed never lends its name to what replaces it" {
    check_churn java
}

@test "without call graphs, compiled methods have their names and lines" {
    operf -d "$SESSION" java -XX:-Inline "${RUN_KNOWN[@]}" shares 0.5
    assert_equal "$(report_json -g | jq -r '.rows[0] | "\(.image) \(.symbol) \(.file)"')" \
        '[jit] int Known.burn(int) Known.java'
    assert_hottest_line 'int Known.burn(int)' "burn's loop"
}

@test "the daemon follows another user's running JVM in a container, and lists it" {
    need_root
    unshare -mpf true || skip "needs namespaces"
    share_tmpdir
    chmod -R a+rX "$BATS_FILE_TMPDIR"
    chmod a+rwx .
    spawn unshare -mpf --mount-proc --kill-child setpriv --reuid=65534 --regid=65534 --clear-groups \
        java -XX:-UsePerfData "${RUN_KNOWN[@]}" shares 60 ready go
    local box=$SPAWNED jvm
    wait_until test -e ready
    jvm=$(pgrep -P "$box" -x java)
    start_daemon --pid "$jvm" --callgraph
    wait_until is_followed "$jvm"
    assert_contains "$(control --status)" "Followed: HotSpot "
    touch go
    wait_until has_run_for "$jvm" $(($(user_time "$jvm") + 80))
    control --dump
    fold_java
    assert_known_stacks heavy light
    assert_between "$(share 'Known.shares;' 'Known.heavy;')" 65 85 "the share of heavy"
    kill "$jvm"
}
