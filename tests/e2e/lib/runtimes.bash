# For tests of the runtimes that are followed. Load lib/common, lib/daemon and lib/stacks first.

# Python, PHP and Ruby need the BPF program.
need_bpf() {
    need_root
    grep -q 'define HAVE_BPF' "$OP_BUILD/config.h" || skip "this build has no BPF program"
}

# fold_session [FLAG or SPECIFICATION...]: leaves the stacks of $SESSION in $FOLDED, and notices in $NOTICES.
# shellcheck disable=SC2120 # the tests pass arguments
fold_session() {
    FOLDED=$SESSION.folded NOTICES=$SESSION.notices
    opreport --session-dir "$SESSION" --format=folded "$@" >"$FOLDED" 2>"$NOTICES" ||
        fail "$(cat "$NOTICES")"
}

# profile_stacks OPERF_ARGUMENT...: records into $SESSION, and folds it.
profile_stacks() {
    operf -d "$SESSION" "$@" 2>"$SESSION.stderr" || fail "$(cat "$SESSION.stderr")"
    fold_session
}

# assert_true_chains CHAINS LOOP FUNCTION...: 99% of the stacks in $FOLDED are true and none is false,
# as tests/workloads/runtimes/judge.py has it, and each of the functions is in ten true ones. LOOP
# may be empty for a program that was recorded from its start, when it was not yet followed.
# $LEAST_TRUE, if set, is the percentage of true stacks to ask for in place of 99.
assert_true_chains() {
    local verdict name
    verdict=$(python3 -B -E "$WORKLOADS/runtimes/judge.py" "$1" "$FOLDED" "$2")
    jq -e ".share >= ${LEAST_TRUE:-99} and .false == 0" <<<"$verdict" >/dev/null || fail "$verdict"
    for name in "${@:3}"; do
        jq -e --arg name "$name" '.functions[$name] >= 10' <<<"$verdict" >/dev/null ||
            fail "too few samples of $name: $verdict"
    done
}

# line_of FILE TEXT: the number of the line that has the text.
line_of() {
    grep -nF -- "$2" "$1" | cut -d: -f1
}

# runtime_status PID: the entry of `opcontrol --status --format=json` that lists the process.
runtime_status() {
    checked control --status --format=json | jq -ce --argjson pid "$1" '.runtimes[] | select(.pids | index($pid))'
}

# is_followed PID: a condition for wait_until.
is_followed() {
    [[ $(runtime_status "$1" | jq .followed) == *true* ]]
}

# assert_loop_lines FILE FUNCTION: the function's own time is at the lines that end in "burn's loop"
# and "burn's body", and each has a good part of it.
assert_loop_lines() {
    local lines part shares=()
    lines=$(opreport --session-dir "$SESSION" --details --debug-info --include-symbols "$2")
    for part in loop body; do
        shares+=("$(awk -v place="${1##*/}:$(line_of "$1" "burn's $part")" '$4 == place { print $3 }' <<<"$lines")")
    done
    assert_between "${shares[0]}" 1 80 "the share of the loop's first line" || fail "$lines"
    assert_between "$(jq -n "${shares[0]} + ${shares[1]}")" 97 100.1 "the share of both lines" || fail "$lines"
}

voluntary_switches() {
    awk '/^voluntary_ctxt_switches/ { print $2 }' "/proc/$1/status"
}

# assert_not_stopped PID SWITCHES_BEFORE: stopping a process for its samples would take hundreds of
# switches. One that only computes may still sleep now and then, as for the lock of its memory map.
assert_not_stopped() {
    assert_between "$(voluntary_switches "$1")" "$2" $(($2 + 5)) "the voluntary context switches"
}
