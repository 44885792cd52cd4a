# For tests of off-cpu and wall: `load lib/waits` after lib/daemon. All of these read $SESSION.

PATH=$BATS_FILE_TMPDIR:$PATH

build_waiter() {
    cc -O2 -fno-optimize-sibling-calls -pthread -o "$BATS_FILE_TMPDIR/waiter" "$WORKLOADS/waits/known.c"
}

# start_stuck COMMAND...: returns, with $SPAWNED, once it has said "stuck" and all its threads sleep.
start_stuck() {
    spawn "$@" >"$BATS_TEST_TMPDIR/stuck"
    wait_until grep -q stuck "$BATS_TEST_TMPDIR/stuck"
    wait_until is_asleep "$SPAWNED"
}

is_asleep() {
    ! grep -q '^State:.[^S]' "/proc/$1/task"/*/status
}

# weight [SPECIFICATION...], seconds [SPECIFICATION...]: the time of all that is selected.
weight() {
    checked report_json "$@" | jq '[.events[].weight] | add'
}

seconds() {
    checked report_json "$@" | jq '[.events[].weight] | add / 1e9'
}

folded() {
    opreport --session-dir "$SESSION" --format=folded "$@"
}

# has_stack REGEX [SPECIFICATION...]
has_stack() {
    folded "${@:2}" | grep -E "$1" >/dev/null
}

# percent_in REGEX [SPECIFICATION...]: the share of the time that the matching stacks have.
percent_in() {
    checked folded "${@:2}" |
        awk -v pattern="$1" '{ all += $NF } $0 ~ pattern { some += $NF } END { print 100 * some / all }'
}

# assert_lives FILE: each thread of "waiter mixed" has the time that it lived, within 2%. The busy
# ones get 10%, since their CPU's timer samples them by turns, and misses what a virtual machine's
# host takes away. What one gains by chance another loses, so their sum may not be over by 2%.
assert_lives() {
    local name tid least most margin
    assert_equal "$(wc -l <"$1")" 6
    while read -r name tid least most; do
        [[ $name == @(work|doze|compete*) ]] && margin=0.1 || margin=0.02
        assert_between "$(seconds "tid:$tid")" "$(jq -n "$least * (1 - $margin)")" \
            "$(jq -n "$most * (1 + $margin)")" "the time of $name"
    done <"$1"
    assert_between "$(seconds comm:work,doze,compete1,compete2)" 0 \
        "$(awk '/^(work|doze|compete)/ { sum += $4 } END { print sum * 1.02 }' "$1")" "the busy threads' time"
}

# longest_life NAME FILE: a limit for that thread's sleep, which a late timer makes longer than it asked for.
longest_life() {
    awk -v name="$1" '$1 == name { print $4 * 1.01 }' "$2"
}
