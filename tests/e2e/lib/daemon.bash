# For tests that record: `load lib/common`, then `load lib/daemon`. Call end_spawned in teardown.
#
# All of these work on the session directory $SESSION, which a test may set; by default it is
# $BATS_TEST_TMPDIR/session. Record into it with start_daemon or with `operf -d "$SESSION"`.
# shellcheck disable=SC2034 # the tests use these variables

SESSION=${BATS_TEST_TMPDIR:-${BATS_FILE_TMPDIR:-}}/session

# start_daemon [FLAG...]: returns once it samples, as $DAEMON. Its stderr is in $SESSION.stderr.
start_daemon() {
    spawn oprofiled --foreground --session-dir "$SESSION" "$@" 2>>"$SESSION.stderr"
    DAEMON=$SPAWNED
    wait_until daemon_has_settled
    ! has_ended "$DAEMON" || fail "the daemon did not start: $(cat "$SESSION.stderr")"
}

daemon_has_settled() {
    grep -qs "\"pid\": $DAEMON," "$SESSION/oprofiled.status" || has_ended "$DAEMON"
}

# Ends it as a user would, and fails unless it exits with 0.
stop_daemon() {
    control --shutdown
    wait "$DAEMON" || fail "the daemon exited with $?: $(cat "$SESSION.stderr")"
}

# control FLAG...: opcontrol on the session, with its saved settings kept inside the test.
control() {
    HOME=$BATS_TEST_TMPDIR opcontrol --session-dir "$SESSION" "$@"
}

# send LINE...: writes the lines to the pipe.
send() {
    printf '%s\n' "$@" >"$SESSION/oprofiled.ipc"
}

# status_of KEY: one value of `opcontrol --status --format=json`.
status_of() {
    checked control --status --format=json | jq -r ".$1"
}

daemon_log() {
    cat "$SESSION/samples/oprofiled.log"
}

# report_json [FLAG or SPECIFICATION...]: symbols as JSON. Like any report, it asks for a dump first.
report_json() {
    opreport --session-dir "$SESSION" -l --format=json "$@"
}

# assert_no_samples [SPECIFICATION...]: the report is refused for that reason, and for no other.
assert_no_samples() {
    run -1 report_json "$@"
    # shellcheck disable=SC2154 # run sets it
    assert_contains "$output" "no samples"
}

# samples_where JQ_CONDITION [SPECIFICATION...]: the samples of the rows that meet the condition.
samples_where() {
    checked report_json "${@:2}" | jq "[.rows[] | select($1) | .samples] | add // 0"
}

# share_where JQ_CONDITION [SPECIFICATION...]: their percentage of all the rows' samples. The kernel's
# switches and interrupts are left out, since a busy neighbour can make them a tenth of a short run.
share_where() {
    local preemption='^(irqentry_exit|finish_task_switch|__schedule|handle_softirqs|__do_softirq)'
    checked report_json "${@:2}" |
        jq --arg preemption "$preemption" ".rows | map(select(.symbol | test(\$preemption) | not)) |
            100 * (map(select($1) | .samples) | add // 0) / (map(.samples) | add // 1)"
}

# samples_of SYMBOL [SPECIFICATION...], share_of SYMBOL [SPECIFICATION...]
# Others keep the machine busy too, so narrow a daemon's report: share_of spin "tgid:$pid".
samples_of() {
    OP_SYMBOL=$1 samples_where '.symbol == env.OP_SYMBOL' "${@:2}"
}

share_of() {
    OP_SYMBOL=$1 share_where '.symbol == env.OP_SYMBOL' "${@:2}"
}

# has_samples SYMBOL LEAST [SPECIFICATION...]: a condition for wait_until.
has_samples() {
    local count
    count=$(samples_of "$1" "${@:3}" 2>/dev/null)
    [ "${count:-0}" -ge "$2" ]
}

# assert_share SYMBOL LOW HIGH [SPECIFICATION...]: shows the top rows if it fails.
assert_share() {
    assert_between "$(share_of "$1" "${@:4}")" "$2" "$3" "the share of $1" && return
    report_json "${@:4}" | jq -c '.rows[:10][]' >&2
    return 1
}
