#!/usr/bin/env bats
# opimport on profiles of the vmprof-python project, which $OP_TEST_CORPUS/vmprof holds.

load ../e2e/lib/common
load ../e2e/lib/daemon

@test "the profiles of vmprof's own test suite have their known sample counts" {
    [ -n "${OP_TEST_CORPUS:-}" ] || skip "OP_TEST_CORPUS is not set"
    opimport --session-dir "$SESSION" "$OP_TEST_CORPUS/vmprof/richards.cpython.prof"
    assert_equal "$(report_json | jq .samples)" 362
    assert_contains "$(opreport --session-dir "$SESSION" --format=folded)" "schedule"
    run -0 opimport --session-dir "$SESSION" "$OP_TEST_CORPUS/vmprof/simple_nested.pypy.prof"
    assert_lacks "$output" "never named"
    assert_equal "$(report_json | jq .samples)" 120
}
