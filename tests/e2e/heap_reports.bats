#!/usr/bin/env bats
# The live heap is a level, and not a sum: in timelines, groups and differences, before and after
# thinning, and over HTTP. The sessions are exact.
# packages: jq

load lib/common
load lib/sessions
load lib/opserve

EPOCH=1699999200 # 22:00 UTC

# segment <LINES: "leak" is in the process "web", and "cache" in "db". Each block has 1 KiB.
segment() {
    {
        printf '%s\n' "epoch $EPOCH" stacks "event alloc 0 allocated bytes" "event heap 0 live bytes" \
            "image file /bin/app 0x1000 0x9000 aa11" "symbol 0x2000 16 leak" "symbol 0x3000 16 cache" \
            "weight 1024"
        awk '$1 == "at" || $1 == "idle" { print; next }
            { print "thread", $3 == "leak" ? "7 7 /bin/app web" : "8 8 /bin/app db"
              print "state", $1 == "new" ? 4 : $1 == "free" ? 5 : 6
              print "cpu", $1 == "new"
              print "sample", $2, $3 == "leak" ? "0x2000" : "0x3000" }'
    } | make_session "$SESSION"
}

# The first two segments meet within the second minute, and the next two where the third ends.
setup() {
    SESSION=$BATS_TEST_TMPDIR/session
    export TZ=UTC
    printf '%s\n' "at 0" "new 1 leak" "at 30" "new 9 cache" "at 59" "free 5 cache" "at 70" "new 1 leak" | segment
    printf '%s\n' "at 71" "old 2 leak" "old 4 cache" "at 100" "new 1 leak" "at 130" "free 4 cache" \
        "at 179" "new 1 leak" | segment
    printf '%s\n' "at 180" "old 4 leak" "at 200" "new 2 leak" | segment
}

teardown() {
    stop_opserve
}

# levels ARGUMENT...: the rows in KiB, each with its minute and its name if it has those.
levels() {
    checked report --format=json "$@" | kibibytes
}

kibibytes() {
    jq -r '[.rows[] | [.time[14:16]?, .comm, .symbol, .weight / 1024 | values] | join(" ")] | join(", ")'
}

assert_levels() {
    assert_equal "$(levels -l event:heap)" "leak 6"
    assert_equal "$(levels -l event:heap --until @$((EPOCH + 60)))" "cache 4, leak 1"
    assert_equal "$(levels --by comm event:heap --since @$((EPOCH + 60)) --until @$((EPOCH + 120)))" "db 4, web 3"
    assert_equal "$(levels --timeline --slice 1m event:heap)" "00 5, 01 7, 02 4, 03 6"
    assert_equal "$(levels --timeline --slice 2m --by comm event:heap)" "00 db 4, 00 web 3, 02 web 6"
    assert_equal "$(levels --timeline --slice 1m event:heap --since @$((EPOCH + 120)) --until @$((EPOCH + 180)))" "02 4"
    assert_equal "$(levels --timeline --slice 2m)" "00 12, 00 7, 02 3, 02 6"
}

@test "the live heap is right at each time, also once it is thinned and its first segment is gone" {
    assert_levels
    "$OP_BUILD/tests/thin-profile" "$SESSION/samples/current"
    [ ! -e "$SESSION/samples/current/0000000001.opseg" ]
    assert_levels
    rm "$SESSION"/samples/current/0000000001*
    assert_equal "$(levels --timeline --slice 1m event:heap)" "01 7, 02 4, 03 6"
}

@test "a long step has the live heap of its end, and its peak" {
    printf '%s\n' "at 7000" "old 6 leak" "new 20 cache" "at 7070" "new 1 leak" "free 20 cache" | segment
    run -0 --separate-stderr report --timeline --by comm event:heap
    assert_contains "$output" "shares are of 7168 bytes"
    grep -E 'T23:56 +0 B +20.0 KiB +23:56 +db$' <<<"$output"
    grep -E 'T23:56 +7.0 KiB +7.0 KiB +23:57 +web$' <<<"$output"
}

@test "a time just after a segment's start has the older blocks, and nothing later" {
    printf '%s\n' "at 300" "old 6 leak" "free 6 leak" "new 1 cache" | segment
    assert_equal "$(levels -l event:heap --until @$((EPOCH + 300)).2)" "leak 6"
}

@test "text has bytes, a difference is in bytes, and a live block has no CPU" {
    checked report event:heap | grep -E ' 6\.0 KiB .* leak$'
    run -0 --separate-stderr report event:heap "{" "until:@$((EPOCH + 60))" "}" "{" "}"
    assert_contains "$output" $'Old: live at 2023-11-14T22:01:00+0000\nNew: live at 2023-11-14T22:03:21+0000'
    grep -E '^1\.0 KiB +6\.0 KiB +\+5\.0 KiB .* leak$' <<<"$output"
    grep -E '^4\.0 KiB +0 B +-4\.0 KiB .* cache$' <<<"$output"
    refused "no samples" event:heap cpu:1
}

@test "opserve gives the same, and pprof has the sample types that its tools know" {
    start_opserve --session-dir "$SESSION"
    assert_equal "$(get '/api/v1/report?format=json&timeline&slice=1m&spec=event:heap' | kibibytes)" \
        "00 5, 01 7, 02 4, 03 6"
    assert_equal "$(get '/api/v1/report?format=pprof' | zcat | grep -aoE '[a-z]+_space|bytes' | sort | xargs)" \
        "alloc_space bytes inuse_space"
}
