# An opserve on a free port of the loopback interface, and requests to it.
# packages: curl python3
# shellcheck disable=SC2034 # the tests use these variables

need_opserve() {
    [ -x "$OP_BUILD/bin/opserve" ] || skip "this build has no libmicrohttpd"
    need_command curl
}

# start_opserve FLAG...: sets $url, which has no slash at its end, $token and $opserve_pid. Its output
# is in $opserve_log.out and .err. $OPSERVE_WRAPPER may hold a command to run it with.
start_opserve() {
    need_opserve
    opserve_log=$(mktemp "${BATS_TEST_TMPDIR:-$BATS_FILE_TMPDIR}/opserve.XXXXXX")
    # shellcheck disable=SC2086 # the wrapper is several words
    ${OPSERVE_WRAPPER:-} opserve --listen 127.0.0.1:0 "$@" >"$opserve_log.out" 2>"$opserve_log.err" 3>&- &
    opserve_pid=$!
    wait_until opserve_has_spoken
    local address
    address=$(<"$opserve_log.out")
    [ -n "$address" ] || fail "opserve has ended: $(<"$opserve_log.err")" || return
    url=${address%/*}
    token=${address#*\?token=}
}

opserve_has_spoken() {
    [ -s "$opserve_log.out" ] || has_ended "$opserve_pid"
}

# stop_opserve: fails unless it ends well. Does nothing if none runs.
stop_opserve() {
    local pid=${opserve_pid:-}
    opserve_pid=
    [ -n "$pid" ] || return 0
    kill -TERM "$pid"
    wait "$pid" || fail "opserve ended with status $?: $(<"$opserve_log.err")"
}

# ask PATH [CURL_FLAG...]: prints the body, whatever the status.
ask() {
    curl --silent --show-error --globoff --noproxy '*' --max-time 100 \
        --header "Authorization: Bearer $token" "${@:2}" "$url$1"
}

# get PATH [CURL_FLAG...]: fails unless the status is 200.
get() {
    ask "$@" --fail-with-body
}

# answered STATUS TEXT PATH [CURL_FLAG...]: that status, with the text in the JSON's "error".
answered() {
    local reply
    reply=$(ask "${@:3}" --write-out '%{http_code}')
    assert_equal "${reply: -3} for $3" "$1 for $3"
    [[ $reply == '{"error": "'*"$2"*'"}'$'\n'??? ]] || fail "expected the error '$2' in: $reply"
}

# start_opserve_with_shim FLAG...: with tests/workloads/serve/shim.c preloaded.
start_opserve_with_shim() {
    local shim=$BATS_FILE_TMPDIR/shim.so
    [ -e "$shim" ] || "${CC:-cc}" -D_GNU_SOURCE -shared -fPIC -o "$shim" "$WORKLOADS/serve/shim.c"
    OPSERVE_WRAPPER="env LD_PRELOAD=$shim" start_opserve "$@"
}

# A session whose folded stacks, at 6 MB, do not fit into a socket's buffers.
wordy_program() {
    printf '%s\n' stacks "event cycles 1000" "image file /bin/app 0x1000 0x9000 aa11" "thread 7 7 /bin/app"
    awk 'BEGIN {
        for (i = 0; i < 100; i++) printf "symbol %d 16 f%01000d\n", 8192 + 16 * i, i
        for (i = 0; i < 100; i++) {
            printf "sample 1"
            for (j = 0; j < 60; j++) printf " %d", 8192 + 16 * ((i + j) % 100)
            print ""
        }
    }'
}

# clients SCENARIO [SECONDS]: see tests/workloads/serve/clients.py.
clients() {
    python3 -B "$WORKLOADS/serve/clients.py" "$1" "$url" "$token" "$opserve_pid" "${@:2}"
}
