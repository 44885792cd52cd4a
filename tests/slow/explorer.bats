#!/usr/bin/env bats
# opserve's explorer in a real browser. The checks are in tests/workloads/html/check_explorer.py.
# packages: chromium:chromium python3

load ../e2e/lib/common
load ../e2e/lib/sessions
load ../e2e/lib/pages
load ../e2e/lib/opserve

setup() {
    need_opserve
    need_command chromium
    cd "$BATS_TEST_TMPDIR" || return
}

@test "the explorer finds a spike, and groups and filters each event by every key" {
    shop | make_session alpha
    python3 -B "$WORKLOADS/html/check_explorer.py" SelectingTest
}

@test "the explorer opens a function, compares, downloads, links, and says what went wrong" {
    shop | make_session alpha
    other_host | make_session beta
    two_programs | make_session alpha before
    python3 -B "$WORKLOADS/html/check_explorer.py" ExaminingTest
}

@test "the explorer waits for a recording, and follows it" {
    python3 -B "$WORKLOADS/html/check_explorer.py" LiveTest
}
