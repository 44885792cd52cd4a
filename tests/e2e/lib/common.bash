# What every end-to-end test loads: the built commands on PATH, and a few ways to wait and assert.
# shellcheck disable=SC2034 # the tests use these variables

bats_require_minimum_version 1.5.0

OP_SOURCE=$(cd "$(dirname "${BASH_SOURCE[0]}")/../../.." && pwd)
OP_BUILD=${OP_BUILD:-$OP_SOURCE/build}
OP_TOOLS=${OP_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/oprofiled}
WORKLOADS=$OP_SOURCE/tests/workloads
PATH=$OP_BUILD/bin:$PATH
export BATS_TEST_TIMEOUT=${BATS_TEST_TIMEOUT:-240}
unset DEBUGINFOD_URLS SUDO_UID SUDO_GID SUDO_USER

fail() {
    echo "$*" >&2
    return 1
}

need_root() {
    [ "$(id -u)" = 0 ] || skip "needs root"
}

need_command() {
    local name
    for name in "$@"; do
        command -v "$name" >/dev/null || skip "$name is not installed"
    done
}

# wait_until COMMAND...: polls until the command succeeds; fails after a minute.
wait_until() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        [ $SECONDS -lt $deadline ] || fail "timed out waiting for: $*" || return
        sleep 0.02
    done
}

has_ended() {
    [ ! -e "/proc/$1" ] || grep -qs '^State:.Z' "/proc/$1/status"
}

# assert_between VALUE LOW HIGH [WHAT]
assert_between() {
    awk -v value="$1" -v low="$2" -v high="$3" \
        'BEGIN { exit !(value ~ /^-?[0-9]/ && value + 0 >= low && value + 0 <= high) }' ||
        fail "${4:-the value} is '$1', not between $2 and $3"
}

assert_equal() {
    [ "$1" = "$2" ] || fail "expected '$2', got '$1'"
}

assert_contains() {
    [[ $1 == *"$2"* ]] || fail "expected '$2' in: $1"
}

assert_lacks() {
    [[ $1 != *"$2"* ]] || fail "did not expect '$2' in: $1"
}

# checked COMMAND...: prints the command's output only if it succeeds, and otherwise a line that says
# so. Use it inside a pipeline or a $(...) argument, where a command's status would be lost.
checked() {
    local printed
    printed=$("$@") || {
        echo "$1 failed with status $?"
        return 1
    }
    [ -z "$printed" ] || printf '%s\n' "$printed"
}

# spawn COMMAND...: starts it in the background, as $SPAWNED. end_spawned, in teardown, ends them
# all. It fails the test if $DAEMON had crashed, which reports of its earlier samples would hide.
spawn() {
    "$@" 3>&- &
    SPAWNED=$!
    echo "$SPAWNED" >>"$BATS_TEST_TMPDIR/spawned"
}

end_spawned() {
    local pid ending
    [ -f "$BATS_TEST_TMPDIR/spawned" ] || return 0
    while read -r pid; do
        # Only while it is still our child: the number may belong to someone else by now.
        if grep -qs "^PPid:.$BASHPID\$" "/proc/$pid/status"; then
            kill -KILL "$pid" 2>/dev/null || true
        fi
        ending=0
        wait "$pid" 2>/dev/null || ending=$?
        if [ "$pid" = "${DAEMON:-}" ] && [ $ending -gt 128 ] &&
            [[ $(kill -l $ending) =~ ^(SEGV|ABRT|BUS|ILL|FPE|SYS)$ ]]; then
            echo "the daemon died of SIG$(kill -l $ending)" >&2
            BATS_TEST_COMPLETED= # bats sees only the last status of a teardown, but checks this too
        fi
    done <"$BATS_TEST_TMPDIR/spawned"
}

as_nobody() {
    setpriv --reuid=65534 --regid=65534 --clear-groups "$@"
}

# Lets other users reach the test's folder.
share_tmpdir() {
    local folder=$BATS_TEST_TMPDIR
    while [[ $folder == "$BATS_RUN_TMPDIR"* ]]; do
        chmod a+rx "$folder"
        folder=$(dirname "$folder")
    done
}

# with_tracefs COMMAND...: runs it where tracefs is mounted, which nobody else sees.
with_tracefs() {
    unshare --mount sh -c 'mountpoint -q /sys/kernel/tracing || mount -t tracefs nodev /sys/kernel/tracing && exec "$@"' - "$@"
}

need_tracepoints() {
    need_root
    with_tracefs test -e /sys/kernel/tracing/events/syscalls || skip "there are no tracepoints of system calls here"
}
