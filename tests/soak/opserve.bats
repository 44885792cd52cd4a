#!/usr/bin/env bats
# opserve under load, on the loopback interface. The test prints its figures.
# packages: curl python3
# bats file_tags=serial

export BATS_TEST_TIMEOUT=600
load ../e2e/lib/common
load ../e2e/lib/sessions
load ../e2e/lib/opserve

teardown() {
    stop_opserve
}

@test "opserve holds 20 clients for a minute, with right answers and flat memory" {
    wordy_program | make_session "$BATS_TEST_TMPDIR/session"
    start_opserve_with_shim --session-dir "$BATS_TEST_TMPDIR/session"
    set -o pipefail
    clients hold "$(awk -v scale="${OP_SOAK_SCALE:-1}" 'BEGIN { print 60 * scale }')" | sed 's/^/# /' >&3
}
