# For tests of mapped files: builds tests/workloads/images in two versions, and runs it step by step.
# shellcheck disable=SC2034 # the tests use these variables

BIN=$BATS_FILE_TMPDIR

# build NAME FLAG...
build() {
    gcc -O1 -pthread -o "$BIN/$1" "$WORKLOADS/images/main.c" "$WORKLOADS/images/spin.c" "${@:2}"
}

build_library() {
    gcc -O1 -shared -fPIC -o "$BIN/$1" "$WORKLOADS/images/spin.c" "${@:2}"
}

setup_file() {
    build one -DSPIN=first_version
    build two -DSPIN=other_version
    build_library libone.so -DSPIN=first_version
    build_library libtwo.so -DSPIN=other_version
}

setup() {
    need_root
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_spawned
}

profile() {
    operf -d "$SESSION" "$@" >/dev/null
}

# start_waiting COMMAND...: starts a workload and returns at its "wait" step. `proceed` lets it end.
start_waiting() {
    rm -f go ready
    mkfifo go
    # shellcheck disable=SC2016 # the inner shell expands it
    spawn sh -c 'exec "$@" 0<>go >ready' _ "$@"
    WORKER=$SPAWNED
    wait_until test -s ready
}

proceed() {
    echo >go
    wait "$WORKER"
}

# Prints the files under the test's folder that the daemon or its loaders have open.
held_files() {
    local pid
    for pid in "$DAEMON" $(pgrep -P "$DAEMON"); do
        find "/proc/$pid/fd" -type l -printf '%l\n' 2>/dev/null
    done | grep -F "$BATS_TEST_TMPDIR/" | grep -vF "$SESSION" || true
}

holds_file() {
    [[ $(held_files) == *"$BATS_TEST_TMPDIR/$1"* ]]
}

holds_no_file() {
    [ -z "$(held_files)" ]
}

# assert_unwound: nearly all of the loop's stacks are whole, and there are enough of them.
assert_unwound() {
    assert_between "$(samples_of first_version)" 60 1000
    assert_between "$(opreport --session-dir "$SESSION" --format=folded |
        awk '/first_version/ { all += $NF } /;main;(.*;)?burn;first_version/ { whole += $NF }
            END { print int(100 * whole / all) }')" 90 100
}
