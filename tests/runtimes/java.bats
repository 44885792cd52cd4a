#!/usr/bin/env bats
# The long-term versions of HotSpot other than Debian's, and one that cannot be followed.
#
# packages: default-jdk-headless:javac python3 gcc libc6-dev
# conda: java8 openjdk=8
# conda: java11 openjdk=11
# conda: java21 openjdk=21
# conda: java25 openjdk=25

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/stacks
load ../e2e/lib/runtimes
load ../workloads/java/common

setup_file() { build_known; }
setup() { setup_java; }

use() {
    JAVA=$OP_TOOLS/java$1/bin/java
    need_command "$JAVA"
}

check_version() {
    use "$1"
    check_java "$JAVA" "${@:2}"
}

check_virtual_threads() {
    use "$1"
    profile_java "$JAVA" "${RUN_KNOWN[@]}" virtual 0.4
    assert_callers 'Known.burn' ';thread_native_entry;.*ForkJoinWorkerThread.run;.*Continuation.run;' 90
    assert_callers 'resumed;int Known.burn' "frames in the heap\\];|Known.inVirtualThread;" 90
    assert_contains "$(cat "$FOLDED")" 'Known.inVirtualThread;int Known.burn'
}

@test "11" { check_version 11; }
@test "21" { check_version 21; }
@test "25" { check_version 25; }
@test "25 in the interpreter alone" { check_version 25 -Xint; }
@test "21: a virtual thread is shown on its carrier" { check_virtual_threads 21; }
@test "25: a virtual thread is shown on its carrier" { check_virtual_threads 25; }

@test "25: code that is freed never lends its name to what replaces it" {
    use 25
    check_churn "$JAVA"
}

@test "8 gets native frames, and a notice that says why" {
    use 8
    javac --release 8 -d . "$WORKLOADS/jit/Hot.java"
    profile_java "$JAVA" Hot 0.5
    assert_lacks "$(cat "$FOLDED")" Hot.hot
    grep -E 'HotSpot .*is not followed.*older than JDK 11' "$NOTICES"
}
