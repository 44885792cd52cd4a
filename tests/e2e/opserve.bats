#!/usr/bin/env bats
# opserve's endpoints on exact sessions, and its guards.
# shellcheck disable=SC2154 # run and start_opserve set these variables

load lib/common
load lib/sessions
load lib/opserve

setup() {
    need_opserve
    cd "$BATS_TEST_TMPDIR" || return
    SESSION=$PWD/session
    two_programs | make_session "$SESSION"
}

teardown() {
    stop_opserve
}

# same_as_opreport PARAMETERS ARGUMENT...
same_as_opreport() {
    get "/api/v1/report?$1" -o served
    report "${@:2}" -o printed 2>/dev/null
    [ -s printed ]
    cmp served printed
}

status_of() {
    curl --silent --noproxy '*' --output /dev/null --write-out '%{http_code}' "$@"
}

@test "a report is what opreport prints, with its notices in a header, and nothing is written" {
    { two_programs && echo "counter 0 9"; } | make_session "$SESSION" before
    cp -a "$SESSION" untouched
    start_opserve --session-dir session
    get '/api/v1/report?spec=session:before&format=json' --dump-header headers -o served
    diff -r "$SESSION" untouched
    assert_contains "$(sed -n 's/^Opserve-Notices: //p' headers | jq -r '.[]')" "9 samples"
    assert_contains "$(<headers)" "Content-Type: application/json"

    same_as_opreport ''
    same_as_opreport 'symbols&format=json&spec=comm:web,worker' -l --format=json comm:web,worker
    same_as_opreport 'callgraph=true&no-header=0&demangle=plain' -c -D plain
    same_as_opreport 'format=pprof&until=2023-11-15T00:13:30+02:00' --format=pprof --until @1700000010
    same_as_opreport 'symbols&spec={&spec=session:before&spec=tgid:10&spec=}&spec={}' \
        -l '{' session:before tgid:10 '}' '{}'
    answered 400 "unknown parameter 'symbol'" '/api/v1/report?symbol'
    answered 400 "not 'yaml�'" '/api/v1/report?format=yaml%ff'
    answered 400 "%00" '/api/v1/report?spec=comm:a%00b'
    answered 404 "no samples are left by comm:nobody" '/api/v1/report?spec=comm:nobody'
    answered 404 "no such path" /api/v2/report
    answered 405 "only reads" /api/v1/report --data x
    answered 413 "no body" /api/v1/report --data x --request GET
    run -0 ask '/debug/pprof/profile?seconds=601' --include
    assert_contains "$output" "400 Bad Request"
    assert_contains "$output" "from 1 to 600"
    assert_contains "$(ask /debug/pprof/profile)" "nothing is being recorded"
}

@test "every path needs the token and a Host of ours, and a token from a file stays out of the log" {
    printf '\xef\xbb\xbf c2VjcmV0+c2VjcmV0/c2VjcmV0= \r\n' >token
    chmod 600 token
    start_opserve --session-dir session --token-file token --host-names "Web-7.example.com, other"
    token=c2VjcmV0+c2VjcmV0/c2VjcmV0=
    for path in / /metrics /api/v1/{report,page,lines,sessions} /debug/pprof/profile /missing; do
        assert_equal "$path $(status_of "$url$path?token=${token%=}")" "$path 401"
    done
    assert_equal "$(status_of "$url/metrics")" 401
    assert_equal "$(status_of "$url/metrics?token=$token")" 200
    assert_equal "$(status_of "$url/metrics" -H "Authorization: bearer $token")" 200
    get /metrics -H "Host: web-7.example.com:80" -o /dev/null
    answered 403 "--host-names" /metrics -H "Host: web-7.example.com.evil.example"

    run -0 curl --silent --noproxy '*' --include -H "Accept: text/html" "$url/"
    assert_contains "$output" "401 Unauthorized"
    assert_contains "$output" "needs its token"
    get / --dump-header headers -o page
    nonce=$(sed -n "s/^Content-Security-Policy: default-src 'none'; script-src 'nonce-\([0-9a-f]*\)';.*/\1/p" headers)
    assert_equal "${#nonce}" 32
    assert_contains "$(<page)" "<script nonce=\"$nonce\">"
    assert_lacks "$(<headers)" unsafe
    assert_contains "$(get '/api/v1/report?format=html' --head)" "sandbox allow-scripts"
    stop_opserve
    assert_equal "$(cat "$opserve_log".{out,err})" "$url/"
}

@test "no parameter names a file or another session" {
    two_programs | make_session other
    start_opserve --session-dir session
    for parameters in "session-dir=$PWD/other" "root=/" "image-path=/" "spec=archive:$PWD/other" \
        "spec=session:$PWD/other" "spec=SESSION:current,..%2F..%2Fother/samples/current" \
        "symbols&spec={&spec=session:$PWD/other&spec=}&spec={}"; do
        answered 400 "only the sessions that are served" "/api/v1/report?$parameters"
    done
    answered 400 "only the sessions that are served" "/api/v1/sessions?spec=session:$PWD/other"
    answered 400 "unknown parameter" "/api/v1/report?output-file=$PWD/written"
    answered 400 "without '..'" "/api/v1/report?spec=/etc/../srv/web"
    answered 404 "no session is left" "/api/v1/report?spec=session:.."
    answered 404 "no samples" "/api/v1/report?spec=--session-dir=$PWD/other"
    [ ! -e written ]
}

@test "several sessions give their hosts, events, labels and counters" {
    { printf 'host db-1\nlabel role db\n' && varying_period; } | make_session 'a "b'
    two_programs | make_session "$SESSION" before
    echo '{"sampling": true, "samples": 100, "lost": 7}' >"$SESSION/oprofiled.status"
    start_opserve --session-dir session --session-dir 'a "b'
    assert_equal "$(get /api/v1/sessions | jq -c '[.first / 1e9, .last / 1e9, .recording, .hosts[1],
        .labels, [.events[].name], .stacks, .source, .saved]')" \
        '[1700000000,1700000061,false,"db-1",["release","zone","role"],["cycles","faults"],true,false,["before"]]'
    assert_equal "$(get /api/v1/sessions?spec=host:db-1 | jq -c '[.last / 1e9, [.events[].name]]')" \
        '[1700000001,["faults"]]'
    run -0 get /metrics
    assert_contains "$output" "oprofiled_lost_samples_total{session_dir=\"$SESSION\"} 7"
    assert_contains "$output" "oprofiled_sampling{session_dir=\"$SESSION\"} 0"
    assert_contains "$output" "oprofiled_running{session_dir=\"$PWD/a \\\"b\"} 0"
    assert_equal "$(grep -c '^oprofiled_samples_total' <<<"$output")" 1
}

@test "a function's lines have their text only if the file lies below --source-dirs" {
    mkdir -p src/app
    seq -f 'line %g' 20 | tee src/app/main.py >secret.py
    touch -d @1600000000 src/app/main.py secret.py
    ln -s ../secret.py src/relative.py
    ln -s "$PWD/secret.py" src/absolute.py
    mkfifo src/fifo.py
    outside=("$PWD/secret.py" "$PWD/src/../secret.py" ../secret.py "$PWD"/src/{relative,absolute,fifo}.py)
    interpreted_program /in/container/app/main.py | make_session "$SESSION" inside
    for i in "${!outside[@]}"; do
        interpreted_program "${outside[i]}" | make_session "$SESSION" "outside$i"
    done
    start_opserve --session-dir session --source-dirs src
    get '/api/v1/lines?function=work&spec=session:inside' -o answer
    assert_equal "$(jq -r '.files[].lines | map("\(.text) \(.self_weight) \(.weight)") | join(", ")' answer)" \
        "line 2 0 0, line 3 0 0, line 4 0 0, line 5 2000 2000, line 6 3000 8000, line 7 0 0, line 8 0 0, line 9 0 0"
    assert_equal "$(jq -c '[.weight, .files[0].found, .files[0].warning]' answer)" \
        "[10000,\"$PWD/src/app/main.py\",null]"
    assert_equal "$(get '/api/v1/lines?function=work&spec=session:outside*' |
        jq -c '[(.files | length), ([.files[] | .missing, .lines[].text] | unique)]')" \
        '[6,[null,"This file is not below --source-dirs; add its folder there."]]'
    assert_equal "$(get '/api/v1/lines?function=walk' | jq -c '.files[].lines')" \
        '[{"line":null,"self_weight":20000,"weight":20000,"text":null}]'
    answered 404 "no selected sample" '/api/v1/lines?function=walk&image=/srv/db'
}

@test "clients that leave, dawdle or babble hold up nobody, and leave nothing behind" {
    rm -r "$SESSION"
    wordy_program | make_session "$SESSION"
    start_opserve_with_shim --session-dir session
    clients leave
    clients dawdle
    clients babble
}

@test "an ordinary user serves what they may read, and a start that cannot work says why" {
    need_root
    share_tmpdir
    cp "$OP_BUILD/bin/opserve" .
    chmod -R a+rX "$SESSION"
    PATH=$PWD:$PATH OPSERVE_WRAPPER="setpriv --reuid=65534 --regid=65534 --clear-groups" \
        start_opserve --session-dir session
    assert_equal "$(get '/api/v1/report?format=json' | jq .samples)" 100
    chmod o-rx "$SESSION/samples"
    answered 403 "--read-group" /api/v1/report

    run -1 as_nobody ./opserve --session-dir session --listen 127.0.0.1:0
    assert_contains "$output" "--read-group"
    run -1 opserve --session-dir session --listen "${url#http://}"
    assert_contains "$output" "in use; choose another port"
    run -1 opserve --session-dir session --listen ::1:0
    assert_contains "$output" "takes HOST:PORT"
    run -1 opserve --session-dir nowhere --listen 127.0.0.1:0
    assert_contains "$output" "no profile in nowhere"
    run -1 opserve --session-dir session --listen 127.0.0.1:0 --token-file /dev/null
    assert_contains "$output" "must hold one word"
}
