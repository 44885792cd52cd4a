#!/usr/bin/env bats
# Shares are of weight in every view, because the kernel varies the period of an event.
# shellcheck disable=SC2154 # run sets $stderr

load lib/common
load lib/sessions

# faults RARE BULK: `rare` has 90 samples of the first weight, and `bulk` 10 of the second.
faults() {
    cat <<EOF
stacks
event faults 0
image file /bin/app 0x1000 0x9000 aa11
symbol 0x2000 16 main
symbol 0x3000 16 rare
image file /lib/bulk.so 0x10000 0x19000 bb22
symbol 0x11000 16 bulk
thread 7 7 /bin/app
weight $1
sample 90 0x2000 0x3000
weight $2
sample 9 0x2000 0x11000
sample 1 0x2000 0x11008
EOF
}

setup_file() {
    faults 1 991 | make_session "$BATS_FILE_TMPDIR/session"
    faults 100 100 | make_session "$BATS_FILE_TMPDIR/session" old
}

setup() {
    SESSION=$BATS_FILE_TMPDIR/session
}

teardown() {
    end_spawned
}

# The report without headers, on one line and with single blanks.
flat() {
    report -n "$@" | grep -v '^---' | xargs -d '\n' | tr -s ' \t' ' ' | sed 's/^ //'
}

@test "the text views rank, sum and cut off by weight" {
    assert_equal "$(flat -f)" "100 100.000 /bin/app 10 99.1000 /lib/bulk.so 90 0.9000 /bin/app"
    assert_equal "$(flat -la)" "10 10 99.1000 99.1000 bulk.so bulk 90 100 0.9000 100.000 app rare"
    assert_equal "$(flat -d -t 1)" "00001000 10 99.1000 bulk.so bulk 00001000 9 90.0000 00001008 1 10.0000"
    assert_equal "$(flat --inclusive -t 1)" "0 0 100 100.000 app main 10 99.1000 10 99.1000 bulk.so bulk"
    assert_equal "$(flat -c -i main)" \
        "0 0 app main 10 99.1000 bulk.so bulk 90 0.9000 app rare 0 0 app main [self]"
    assert_equal "$(flat -l '{' session:old '}' '{' '}')" \
        "10 99.1000 +891.0000 bulk.so bulk 90 0.9000 -99.0000 app rare"
}

@test "a header shows no count where the period varies" {
    run -0 report
    assert_equal "${lines[1]#*(No unit mask) }" "count varies; shares are of 10000 events"
    assert_equal "${lines[2]}" "           faults|"
}

@test "JSON, CSV, XML and folded stacks follow the weight" {
    assert_equal "$(report --inclusive --format=csv '{' session:old '}' '{' '}' -n | cut -d, -f2-10,13)" \
        "0,0,0.0,100,100.0,0,0.0,100,100.0,main
10,9910,99.1,10,99.1,10,10.0,10,10.0,bulk
90,90,0.9,90,0.9,90,90.0,90,90.0,rare"
    assert_equal "$(rows)" "10 bulk, 90 rare"
    assert_equal "$(report --format=folded)" $'app;main;bulk 9910\napp;main;rare 90'
    assert_equal "$(report --format=jsonl | jq -cs 'map(.weight) | sort')" "[90,9910]"
    run -0 report -X
    assert_contains "$output" 'setupcount="1"'
    assert_contains "$output" $'<count>\n9910</count>'
}

@test "a clock at two rates is folded in samples of the faster one" {
    SESSION=$BATS_TEST_TMPDIR/session
    faults 1 1 | sed 's/event faults 0/event cpu-clock 1000 time nanoseconds/; /^sample . /d' |
        make_session "$SESSION"
    faults 1 1 | sed 's/event faults 0/event cpu-clock 5000 time nanoseconds/; /0x3000$/d' |
        make_session "$SESSION"
    assert_equal "$(report --format=folded 2>/dev/null)" $'app;main;bulk 50\napp;main;rare 90'
}

@test "a refused flag names the views that take it, and a misleading file name gets a notice" {
    refused "the csv view does not take --details; drop it, or use --format=text|json|jsonl|xml" --format=csv -d
    run -0 --separate-stderr report -o "$BATS_TEST_TMPDIR/x.html"
    assert_contains "$stderr" "--format=html"
    assert_equal "$(cat "$BATS_TEST_TMPDIR/x.html")" "$(report)"
    run -0 --separate-stderr report -o "$BATS_TEST_TMPDIR/x.html" --format=text
    assert_equal "$stderr" ""
}

@test "notices say where the samples do not stand for the work, with advice that fits the event" {
    SESSION=$BATS_TEST_TMPDIR/session
    {
        faults 1 1 | sed 's/event faults 0/event faults 100/'
        printf '%s\n' "counter 0 3" "counter 4 1" "counter 14 2000000000" "counter 15 500000000" \
            "counter 16 7" "event-counter 12 1000" "event-counter 13 250"
    } | make_session "$SESSION"
    run -0 --separate-stderr report
    assert_contains "$stderr" "larger COUNT"
    assert_lacks "$stderr" "--frequency"
    assert_contains "$stderr" "faults had a hardware counter for only 25% of the time"
    assert_contains "$stderr" "stand for 0.50 s of CPU time, but 2.00 s was used"
    assert_contains "$stderr" "could not open 7 mapped files"
}

@test "the recorder's stored notices are passed on once, but not those of a process that is left out" {
    SESSION=$BATS_TEST_TMPDIR/session
    for _ in 1 2; do
        { faults 1 1 && printf '%s\n' "notice 0 'for all'" "notice 7 'for seven'" "notice 8 'for eight'"; } |
            make_session "$SESSION"
    done
    run -0 --separate-stderr report --format=jsonl
    assert_equal "$stderr" "$(printf 'opreport: for %s\n' all seven eight)"
    run -0 --separate-stderr report tgid:7
    assert_equal "$stderr" "$(printf 'opreport: for %s\n' all seven)"
}

@test "jsonl keeps the mark of a function's only tier, and drops it if a later slice has another" {
    SESSION=$BATS_TEST_TMPDIR/session
    make_session "$SESSION" <<EOF
event cycles 1000
image anon anon 0x70000 0x80000
thread 7 7 /bin/node
range 0x70000 0x70100 JS:~both
range 0x71000 0x71100 JS:*both
range 0x72000 0x72100 JS:*one
sample 1 0x70010
at 1
sample 1 0x71010
at 2
sample 1 0x72010
EOF
    assert_equal "$(report --format=jsonl | jq -r .symbol | xargs)" "JS:both JS:both JS:*one"
}

@test "an unreadable segment gives a notice, and the others are reported" {
    SESSION=$BATS_TEST_TMPDIR/session
    faults 1 1 | make_session "$SESSION"
    faults 1 1 | make_session "$SESSION"
    local segments=("$SESSION"/samples/current/*.opseg)
    rm "${segments[0]}"
    mkdir "${segments[0]}"
    run -0 --separate-stderr report --format=json
    assert_equal "$(jq .samples <<<"$output")" 100
    assert_contains "$stderr" "${segments[0]##*/}"
}

@test "jsonl leaves its file alone if nothing is selected" {
    echo precious >"$BATS_TEST_TMPDIR/out"
    refused "no samples are left by tid:9" --format=jsonl tid:9 -o "$BATS_TEST_TMPDIR/out"
    assert_equal "$(cat "$BATS_TEST_TMPDIR/out")" precious
    report --format=jsonl -o "$BATS_TEST_TMPDIR/out"
    assert_equal "$(jq -s 'map(.samples) | add' "$BATS_TEST_TMPDIR/out")" 100
    refused "No space left" --format=jsonl -o /dev/full
}

@test "the shares of a real recording of page faults are those of the faults" {
    cd "$BATS_TEST_TMPDIR"
    cc -O1 -o faults "$BATS_TEST_DIRNAME/../workloads/report/faults.c"
    SESSION=$BATS_TEST_TMPDIR/session
    spawn ./faults
    local target=$SPAWNED
    wait_until grep -q '^State:.T' "/proc/$target/status"
    spawn operf -d "$SESSION" --events page-faults -p "$target" 2>messages
    wait_until grep -qs "Profiler started" messages
    kill -CONT "$target"
    wait "$SPAWNED"
    assert_contains "$(cat messages)" "give a COUNT, as in --events page-faults:100"
    report -l --format=json >json
    assert_equal "$(jq -r '.rows[0].symbol' json)" touch_many
    jq -e '.events[0].weight as $all | $all > 30000 and $all > .samples and .rows[0].percent > 98 and
        all(.rows[]; (.percent - 100 * .weight / $all | fabs) < 1e-6)' json
}
