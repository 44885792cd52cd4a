# For a test file that boots two kernels once, and then checks their results. It names them $OLD and
# $NEW, and defines `boot KERNEL RESULTS`, whose status 77 means that the kernel cannot be had.

boot_guest() {
    local results=$BATS_FILE_TMPDIR/$1 status=0
    mkdir "$results"
    boot "$1" "$results" >"$results/log" 2>&1 || status=$?
    echo $status >"$results/status"
}

boot_guests() {
    boot_guest "$OLD" 3>&- &
    local old=$!
    boot_guest "$NEW" 3>&-
    wait $old
}

assert_booted() {
    local status
    status=$(cat "$BATS_FILE_TMPDIR/$1/status")
    [ "$status" != 77 ] || skip "apt does not offer $1"
    [ "$status" = 0 ] || fail "$(cat "$BATS_FILE_TMPDIR/$1/log")"
}

# in_each_guest SCENARIO CHECK: runs the check in that scenario's folder, with $SESSION and $KERNEL set.
in_each_guest() {
    local checked=false
    for KERNEL in "$OLD" "$NEW"; do
        [ "$(cat "$BATS_FILE_TMPDIR/$KERNEL/status")" = 0 ] || continue
        echo "On $KERNEL:"
        cd "$BATS_FILE_TMPDIR/$KERNEL/$1" || return
        cat output
        assert_equal "$(cat status)" 0
        # The daemon is detached, so only the kernel's log shows that it crashed.
        run -1 grep -E 'fatal signal|segfault|traps:|Oops|BUG:' kernel.log
        # shellcheck disable=SC2034 # the reports read it
        SESSION=$PWD/session
        [ ! -e "$SESSION" ] || report_json 2>/dev/null | jq -r '.rows[:8][] | [.samples, .app, .image, .symbol] | @tsv'
        $2
        checked=true
    done
    $checked || skip "no guest ran"
}
