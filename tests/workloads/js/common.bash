# What the tests of Node's frames share.

KNOWN=$WORKLOADS/js/known.js
# The first case runs twice, because a new process is followed only after a moment.
ALL_CASES=shares,shares,calls,through_native,objects,closures

# assert_known_stacks FUNCTION...: the stacks in $FOLDED are those of known.js.
assert_known_stacks() {
    assert_true_chains "$WORKLOADS/js/known.chains" '' "$@"
}

# check_stacks NODE FLAG...: every kind of call gives the true stack, in the tiers that the flags allow.
check_stacks() {
    profile_stacks -g "$@" "$KNOWN" "$ALL_CASES" 0.2
    assert_known_stacks heavy pick through_native objects young
    assert_callers ';JS:heavy ' ';_start;.*;node::Start;.*;JS:run .*;JS:shares .*;JS:heavy ' 95
}

# check_exact_stack NODE [sed SCRIPT]: a stopped process has one function in each tier, at known lines.
check_exact_stack() {
    diff <(STACK_SIZE=2048 "$OP_BUILD/tests/unit/libruntime/save_process" /dev/null "$1" \
        --allow-natives-syntax - <"$WORKLOADS/js/stopped.js" | sed -En 's/^JS:(\S*) .*:/\1:/p') \
        <(printf '%s\n' inner:7 größe:12 turbofan:17 helper:20 maglev:24 tiers.sparkplug:30 计算:36 :50 |
            sed "${2:-}")
}

# check_names_alone NODE FLAG...: without call graphs, machine code has its names and lines.
check_names_alone() {
    profile_stacks "$@" "$KNOWN" shares 0.8
    assert_callers ';JS:' ';JS:burn [^;]*/known\.js:9[: ]' 80
    assert_equal "$(report_json -g | jq -r '.rows[] | select(.symbol // "" | test("^JS:burn ")) | "\(.image) \(.file)"')" \
        "[jit] $KNOWN"
}

# sparkplug_at_most NODE: prints the flag for that. Node 18 has no Maglev, and no flag that names it.
sparkplug_at_most() {
    if "$1" --max-opt=1 -e '' 2>/dev/null; then echo --max-opt=1; else echo --no-opt; fi
}

# check_node NODE [FLAG that keeps Maglev from inlining]
check_node() {
    check_stacks "$1" --no-turbo-inlining "${@:2}"
    check_stacks "$1" --jitless
    check_names_alone "$1" "$(sparkplug_at_most "$1")" --always-sparkplug
}
