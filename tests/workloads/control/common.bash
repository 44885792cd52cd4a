# What the tests of oprofiled, operf and opcontrol share.
# shellcheck disable=SC2034 # the tests use these variables

# An address that no other test's programs use.
CODE=0x2c0de0000000
RANGE="$CODE 0x2c0de0001000"
EMITTER=$BATS_FILE_TMPDIR/emitter
PIPE=$SESSION/oprofiled.ipc

setup_file() {
    "${CC:-cc}" -O1 -g -fno-omit-frame-pointer -o "$EMITTER" "$WORKLOADS/control/emitter.c"
}

teardown() {
    end_spawned
    # A detached daemon is not our child, but this directory's lock is ours.
    [ ! -e "$SESSION/lock" ] || control --shutdown
}

# emit STEP...: runs the emitter to its end, as $EMITTED.
emit() {
    spawn "$EMITTER" "$PIPE" "$@"
    EMITTED=$SPAWNED
    wait "$EMITTED"
}

# refused TEXT COMMAND...: the command fails, without crashing, with one line that holds the text.
refused() {
    local message ending=0
    message=$("${@:2}" 2>&1) || ending=$?
    assert_between $ending 1 127 "the status of '${*:2}'"
    assert_contains "$message" "$1"
    assert_equal "$(wc -l <<<"$message")" 1
}

status_is() {
    [ "$(jq -r ".$1" "$SESSION/oprofiled.status" 2>/dev/null)" = "$2" ]
}

# Puts the commands where other users can run them, whatever folder the build is in.
share_commands() {
    share_tmpdir
    mkdir "$BATS_TEST_TMPDIR"/{bin,lib}
    cp "$OP_BUILD"/bin/{oprofiled,operf,opcontrol,opreport} "$BATS_TEST_TMPDIR/bin"
    cp "$OP_BUILD/lib/oprofiled-loader" "$BATS_TEST_TMPDIR/lib"
    PATH=$BATS_TEST_TMPDIR/bin:$PATH
}
