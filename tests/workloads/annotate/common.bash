# For opannotate's tests, after lib/common and lib/sessions.
# shellcheck disable=SC2034 # the tests use these variables

ANNOTATE=$WORKLOADS/annotate

annotate() {
    opannotate --session-dir "$SESSION" "$@"
}

# ask JQ_FILTER ARGUMENT...
ask() {
    checked annotate --format=json "${@:2}" 2>/dev/null | jq -cr "$1"
}

# marked TEXT [FILE]: the number of the line that holds the text.
marked() {
    grep -n "$1" "${2:-$ANNOTATE/hot.c}" | cut -d: -f1
}

# file_image FILE: the line of a session's script that maps it at 0x10000000.
file_image() {
    echo "image file '$1' 0x10000000 0x20000000 $(build_id "$1") $(stat -Lc '%s %Y' "$1")"
}

# sample_all FILE [SYMBOL_FILE]: a session with one sample at the start of each function.
sample_all() {
    {
        echo "event cycles 1000"
        file_image "$1"
        echo "thread 1 1 '$1'"
        llvm-nm -S --defined-only --radix=d "${2:-$1}" | awk '$3 ~ /^[tT]$/ && $2 + 0 && !seen[$1]++ {
            printf "symbol %d %d %s\nsample 1 %d\n", $1 + 2^28, $2, $4, $1 + 2^28 }'
    } | make_session "$SESSION"
}

# assert_boundaries OBJDUMP FILE LEAST: within the listed functions, it sees the same instructions.
assert_boundaries() {
    local ours=$BATS_TEST_TMPDIR/ours theirs=$BATS_TEST_TMPDIR/theirs compared
    annotate -a --format=json >"$ours"
    "$1" -dz --no-show-raw-insn "$2" >"$theirs"
    compared=$(python3 "$ANNOTATE/boundaries.py" "$ours" "$theirs")
    assert_between "$compared" "$3" 100000000 "the number of instructions compared"
}
