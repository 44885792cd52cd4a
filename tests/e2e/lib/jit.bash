# For tests of generated code: `load lib/common`, `load lib/daemon`, then `load lib/jit`.
# shellcheck disable=SC2034 # the tests use these variables

JIT=$WORKLOADS/jit
TOY=$BATS_FILE_TMPDIR/toy_jit
AGENTS=$OP_BUILD/lib/.libs

# build_with_agent NAME: a workload, beside a copy of libopagent that any user can read.
build_with_agent() {
    cp -a "$AGENTS"/libopagent.so* "$BATS_FILE_TMPDIR"
    cc -O1 -D_GNU_SOURCE -pthread -I"$OP_SOURCE/client/opagent" -o "$BATS_FILE_TMPDIR/$1" "$JIT/$1.c" \
        -L"$BATS_FILE_TMPDIR" -Wl,-rpath,"$BATS_FILE_TMPDIR" -lopagent -ldl
}

# profile [FLAG...] COMMAND...
profile() {
    operf -d "$SESSION" "$@"
}

# The rows of generated code, named or not. The vDSO is a file of sorts, and has a name.
GENERATED='(.kind == "jit" or (.image | test("^anon .*tgid|memfd")))'

# assert_generated JQ_CONDITION LOW HIGH [FLAG or SPECIFICATION...]: these rows' percentage of them.
assert_generated() {
    local report share
    report=$(checked report_json "${@:4}" | jq -c "[.rows[] | select($GENERATED)]")
    share=$(jq "([.[].samples] | add // 0) as \$all | if \$all < 30 then \"too few samples\" else
        100 * ([.[] | select($1) | .samples] | add // 0) / \$all end" <<<"$report")
    assert_between "$share" "$2" "$3" "the share of $1" && return
    jq -c '.[:15][]' <<<"$report" >&2
    return 1
}

# assert_named NAME PERCENT [SPECIFICATION...]: its share of the generated code, give or take 8.
assert_named() {
    assert_generated ".symbol == \"$1\" and .image == \"[jit]\"" $(($2 - 8)) $(($2 + 8)) "${@:3}"
}

assert_all_named() {
    assert_generated '.kind == "jit"' 99 100 "$@"
}

# line_of FILE: the number of a workload's line that is marked as the hot one.
line_of() {
    grep -n 'the hot line' "$JIT/$1" | cut -d: -f1
}
