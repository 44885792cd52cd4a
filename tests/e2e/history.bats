#!/usr/bin/env bats
# Indexes and summaries, as a user meets them. tests/unit/libquery/fast_path_test.c has the details.
# packages: time

load lib/common
load lib/sessions

setup() {
    SESSION=$BATS_TEST_TMPDIR/session
    CURRENT=$SESSION/samples/current
    MACHINE=("event cycles 1000" "image anon anon 0x9000 0x900000")
    printf '%s\n' "${MACHINE[@]}" "thread 7 7 /bin/vm" "sample 1 0x9010" \
        "range 0x9100 0x9200 early [jit]" "sample 2 0x9110" | make_session "$SESSION"
}

teardown() {
    end_spawned
}

# repeat_segment NUMBER LAST: copies a segment to all numbers up to LAST.
repeat_segment() {
    # shellcheck disable=SC2016 # the inner shell expands these
    (cd "$CURRENT" && seq -f %010g.opseg $(($1 + 1)) "$2" |
        xargs -n 500 sh -c 'tee "$@" <"$0" >/dev/null' "$(printf %010d.opseg "$1")")
}

# So many segments make a folder worth its derived files.
lengthen() {
    printf '%s\n' "event cycles 1000" "image file /bin/app 0x1000 0x2000" "symbol 0x1000 16 work" \
        "thread 9 9 /bin/app" "sample 1 0x1000" | make_session "$SESSION"
    repeat_segment 2 1100
}

derived_files() {
    find "$CURRENT" -type f ! -name '*.opseg' "$@"
}

peak_kilobytes() {
    command time -f %M opreport --session-dir "$SESSION" "$@" 2>&1 >/dev/null | tail -n 1
}

@test "a small session gets no derived files" {
    assert_equal "$(rows -i early)" "2 early"
    assert_equal "$(derived_files)" ""
}

@test "a long session gets derived files, and its answer outlasts their damage and deletion" {
    lengthen
    local answer
    answer=$(rows)
    assert_contains "$answer" "1099 work, 2 early, 1 anon"
    assert_contains "$(derived_files)" .opidx
    assert_contains "$(derived_files)" .opleaves
    assert_equal "$(rows)" "$answer"
    derived_files -exec truncate -s -9 {} +
    assert_equal "$(rows)" "$answer"
    derived_files -delete
    assert_equal "$(rows)" "$answer"
}

@test "a name that comes after the summaries still lands" {
    lengthen
    assert_contains "$(rows)" "1 anon"
    printf '%s\n' "${MACHINE[@]}" "thread 7 7 /bin/vm" "at 86400" "range 0x9000 0x9100 late [jit]" \
        "sample 4 0x9020" | make_session "$SESSION"
    assert_equal "$(rows)" "1099 work, 5 late, 2 early"
}

@test "a reader who may not write does without derived files, or with those that are there" {
    need_root
    share_tmpdir
    lengthen
    chgrp -R 65534 "$SESSION"
    chmod -R g+rX,g-w "$SESSION"
    cp "$(command -v opreport)" "$BATS_TEST_TMPDIR"
    local command=("$BATS_TEST_TMPDIR/opreport" --session-dir "$SESSION" -l) answer
    answer=$(as_nobody "${command[@]}" 2>&1)
    assert_contains "$answer" 1099
    assert_equal "$(derived_files)" ""
    assert_equal "$("${command[@]}" 2>&1)" "$answer"
    assert_contains "$(derived_files -group 65534 -perm -g=r)" .opleaves
    assert_equal "$(as_nobody "${command[@]}" 2>&1)" "$answer"
}

@test "root derives no files for another user, who may have linked to segments of root's" {
    need_root
    lengthen
    mv "$CURRENT/0000000001.opseg" "$BATS_TEST_TMPDIR"
    ln -s "$BATS_TEST_TMPDIR/0000000001.opseg" "$CURRENT"
    chown 65534 "$CURRENT"
    assert_contains "$(rows)" "1099 work, 2 early"
    assert_equal "$(derived_files)" ""
    chown 0:65534 "$CURRENT"
    chmod g+rwx "$CURRENT"
    assert_contains "$(rows)" "1099 work, 2 early"
    assert_equal "$(derived_files)" ""
}

@test "a reset succeeds while derived files are being added" {
    lengthen
    # This adds files as a recorder would, once the deletion has begun.
    add_files() {
        cd "$CURRENT" || return
        touch "$BATS_TEST_TMPDIR/ready"
        while [[ -e 0000000001.opseg && -e 0000000002.opseg && -e 0000000003.opseg ]]; do :; done
        for number in {10..40}; do
            true >"00000000$number.opleaves" || return 0
        done
    }
    spawn add_files
    wait_until test -e "$BATS_TEST_TMPDIR/ready"
    opcontrol --session-dir "$SESSION" --reset
    assert_equal "$(ls -A "$SESSION/samples")" current
}

@test "the names of later generated code cost an earlier report no memory" {
    local before pid
    before=$(peak_kilobytes -l --until @1700000005)
    # One of the processes is the sampled one, but its later code is at other addresses.
    for pid in 7 8; do
        {
            printf '%s\n' "${MACHINE[@]}" "thread $pid $pid /bin/vm" "at 60"
            awk 'BEGIN { for (i = 4096; i < 29096; i++) printf "range 0x%x0 0x%x8 f%d [jit]\n", i, i, i }'
            echo "sample 1 0x10000"
        } | make_session "$SESSION"
        repeat_segment $((pid == 7 ? 2 : 22)) $((pid == 7 ? 21 : 41))
    done
    assert_between "$(peak_kilobytes -l --until @1700000005)" 1 $((3 * before))
}
