# What the tests of CPython's frames share.

KNOWN=$WORKLOADS/python/known.py

# assert_known_stacks FUNCTION...: the stacks in $FOLDED are those of known.py.
assert_known_stacks() {
    assert_true_chains "$WORKLOADS/python/known.chains" '' "$@"
}

# The same for a process that ran before the recording began, in which no sample may lack its frames.
assert_all_stacks_known() {
    assert_true_chains "$WORKLOADS/python/known.chains" . "$@"
}

# check_python PYTHON: every kind of call gives the true stack, with its native frames in between.
check_python() {
    # The first scenario may be over before the process is followed, so it comes again.
    local scenarios=shares,shares,through_c,generators,coroutines,methods,brief_calls,deep
    scenarios+=,in_kernel,threads,forks,churn,shares
    profile_stacks -g "$1" -S "$KNOWN" "$scenarios" 0.08
    assert_known_stacks heavy key inner_generator inner_coroutine 计算 yielder descend \
        in_kernel in_first_thread in_second_thread in_child even odd
    assert_callers ';key;.*burn' ';_start;.*;through_c;.+;reducer;.+;key;.*burn' 95
    assert_callers ';in_kernel;.*getrandom' ';_start;.*;in_kernel;.+;do_syscall_64' 90
    assert_callers ';descend;.*burn' ';deep;.*descend;.*burn'
    assert_equal "$(grep -E ';descend;.*burn' "$FOLDED" | head -1 | grep -o descend | wc -l)" 100
    # Each of these functions was freed at once, and the next one took its addresses.
    assert_callers ';odd;.*burn' ';made_[0-9]*[13579]__odd;([^;]*;)*odd;'
    assert_callers ';even;.*burn' ';made_[0-9]*[02468]_even;([^;]*;)*even;'
    assert_between "$(share ';burn' '_PyEval_EvalFrameDefault[^;]*;[^ ]*burn')" 0 1 "the share with a bare loop"
    assert_equal "$(report_json -g | jq -r '.rows[] | select(.symbol == "burn") | "\(.image) \(.kind) \(.file)"')" \
        "[python] interpreted $KNOWN"
}

# The time that burn() takes itself is at the two lines of its loop, and each has a good part of it.
assert_burn_lines() {
    local lines loop body
    lines=$(opreport --session-dir "$SESSION" --details --debug-info --include-symbols burn)
    loop=$(awk -v place="known.py:$(line_of "$KNOWN" "burn's loop")" '$4 == place { print $3 }' <<<"$lines")
    body=$(awk -v place="known.py:$(line_of "$KNOWN" "burn's body")" '$4 == place { print $3 }' <<<"$lines")
    assert_between "$loop" 3 70 "the share of the loop's first line" || fail "$lines"
    assert_between "$(jq -n "$loop + $body")" 98 100.1 "the share of both lines" || fail "$lines"
}
