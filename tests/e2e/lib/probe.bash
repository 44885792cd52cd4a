# What the tests of static probes share. They attach only to files of their own, since the kernel
# puts a probe's breakpoint into every process that maps the file.

# compile OUTPUT COMPILER ARGUMENT...: in the workloads' folder, into the test file's.
compile() {
    local output=$BATS_FILE_TMPDIR/$1
    shift
    (cd "$WORKLOADS/probe" && "$@" -I"$OP_SOURCE/client/opprobe" -pthread -o "$output")
}

need_uprobes() {
    need_root
    [ -e /sys/bus/event_source/devices/uprobe ] || skip "the kernel has no uprobes"
}

need_x86_64() {
    [ "$(uname -m)" = x86_64 ] || skip "needs x86-64"
}

# hits ARGUMENT...: opprobe count, as sorted "name=hits" words.
hits() {
    opprobe count --format=json -o "$BATS_TEST_TMPDIR/count.json" "$@" >/dev/null || return
    counted
}

counted() {
    jq -r '[.probes[] | "\(.name)=\(.hits)"] | sort | join(" ")' "$BATS_TEST_TMPDIR/count.json"
}

# values ARGUMENT...: opprobe trace, as lines of "name arguments". jq would round large integers.
values() {
    opprobe trace --format=json -o "$BATS_TEST_TMPDIR/trace.json" "$@" >/dev/null || return
    values_in "$BATS_TEST_TMPDIR/trace.json"
}

values_in() {
    jq empty "$1" || return
    sed -E 's/.*"name": "([^"]*)", "args": (.*), "late".*/\1 \2/' "$1"
}

# check_types PROGRAM: a build of types.c gives the right value for every kind of argument.
check_types() {
    assert_types "$(values 'types:*' -- "$1")"
}

assert_types() {
    assert_equal "$(grep -v ^strings <<<"$1")" "none []
linux [1]
narrow [-1, 200, -300, 60000]
wide [-70000, 4000000000, -5000000000, 18446744073709551615]
constants [-1, 4000000000, -5000000000, 200]
floats [1.5, -2.25, 0.5, 0.1]
others [1, -3, -2, 17]
twelve [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12]
lazy_none []
lazy [1]
guarded [7]"
}

# check_cxx PROGRAM: the same for a build of first.cc and second.cc.
check_cxx() {
    run -0 --separate-stderr values 'cxx:*' -- "$1"
    # shellcheck disable=SC2154 # run sets them
    assert_equal "$output$stderr" "twice [3]
merged []
lambda [8, -1, 0]
twice [4]
twice [0.25]
merged []
elsewhere []"
}
