# What the tests of HotSpot's frames share.

KNOWN=$WORKLOADS/java/Known.java

# Leaves the classes and the JNI library in $BATS_FILE_TMPDIR, for any JVM from 11 on.
build_known() {
    command -v javac >/dev/null || return 0
    local include
    include=$(dirname "$(readlink -f "$(command -v javac)")")/../include
    javac --release 11 -d "$BATS_FILE_TMPDIR" "$KNOWN"
    cc -O2 -shared -fPIC -I"$include" -I"$include/linux" -o "$BATS_FILE_TMPDIR/libknown.so" \
        "$WORKLOADS/java/known.c"
}

setup_java() {
    [ "$(uname -m)" = x86_64 ] || skip "a JVM is followed only on x86-64"
    need_command javac cc
    cd "$BATS_TEST_TMPDIR" || return
    RUN_KNOWN=(-cp "$BATS_FILE_TMPDIR" "-Djava.library.path=$BATS_FILE_TMPDIR" Known)
}

# Folds $SESSION with its inlined methods, and takes the parameters off the names.
# shellcheck disable=SC2120 # tests in other files pass flags
fold_java() {
    fold_session --inline "$@"
    sed -Ei 's/\([^;]*\)//g' "$FOLDED"
}

profile_java() {
    operf -d "$SESSION" -g "$@" 2>"$SESSION.stderr" || fail "$(cat "$SESSION.stderr")"
    fold_java
}

assert_known_stacks() {
    assert_true_chains "$WORKLOADS/java/known.chains" '' "$@"
}

# check_java JAVA [FLAG...]: every kind of call gives the true stack, from the thread's start.
check_java() {
    profile_java "$@" "${RUN_KNOWN[@]}" shares,calls,deep,throughC,stubs,exceptions,deoptimised 0.2
    assert_known_stacks heavy light area descend calledBack stubs thrower invalidate
    assert_callers 'Known\.(burn|calls)|\.area' '^java;[^[].*;JavaMain;.*;void Known.main;' 97
    assert_callers 'calledBack' 'Known.inNative;Java_Known_inNative;jni_Call.*;call_stub;' 95
    assert_callers 'arraycopy|ArrayCopy' ';JavaMain;' 90
    assert_callers 'descend;int Known.burn' 'Known.deep;(int Known.descend;){100}int Known.burn' 90
}

# check_churn JAVA: each class is unloaded soon, and the next one takes its memory and its code's.
check_churn() {
    # Inlined side by side, a loop without a safepoint can get the inlined callers of the other's.
    profile_java "$1" -XX:+UseSerialGC -XX:CompileCommand=quiet -XX:CompileCommand=dontinline,Known::{even,odds} \
        "${RUN_KNOWN[@]}" churn 0.6
    assert_contains "$(cat "$FOLDED")" Made.madeEven
    assert_contains "$(cat "$FOLDED")" Made.madeOdds
    assert_equal "$(grep -E 'Known.even;.*madeOdds|Known.odds;.*madeEven' "$FOLDED")" ''
}
