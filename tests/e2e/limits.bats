#!/usr/bin/env bats
# doc/limits.md against the constants that it names.

load lib/common

# value_of FILE NAME: the constant, which is a product or shift of numbers and units of time.
value_of() {
    local expression
    # shellcheck disable=SC2034 # the expression may name these
    local OP_SECOND=1000000000 OP_MILLISECOND=1000000
    expression=$(sed -nE "s/^ *(#define $2 |$2 = )([^,#/]*).*/\2/p" "$OP_SOURCE/$1" |
        sed -E 's/UINT(32|64)_C|\((size_t|uint64_t)\)//g; s/([0-9])[uU]\b/\1/g')
    [ -z "$expression" ] || echo $((expression))
}

@test "each figure in the table of limits is the code's" {
    local -A units=([one]=1 [bytes]=1 [KiB]=$((1 << 10)) [MiB]=$((1 << 20)) [GiB]=$((1 << 30))
        [ms]=1000000 [s]=1000000000)
    local figure constant number unit file name checked=0
    while IFS='|' read -r _ _ figure _ constant _; do
        read -r number unit <<<"${figure//,/}"
        read -r file name <<<"${constant//\`/}"
        assert_equal "$file $name $(value_of "$file" "$name")" "$file $name $((number * ${units[${unit:-one}]}))"
        checked=$((checked + 1))
    done < <(grep '` |$' "$OP_SOURCE/doc/limits.md")
    assert_equal $checked "$(grep -cE "^\|[^|]*\| [0-9]" "$OP_SOURCE/doc/limits.md")"
    assert_between $checked 60 1000 "the number of rows"
}
