# scripts/fleet on real Spark. Starting it is slow, so the tests share one cluster (cluster.py).
#
# packages: default-jdk-headless:java iproute2:ss
# conda: spark pyspark=4.1 python=3.13
# shellcheck disable=SC2154,SC2030,SC2031 # run sets stderr; each test has its own SESSION
# bats file_tags=serial

export BATS_TEST_TIMEOUT=900
load ../e2e/lib/common
load ../e2e/lib/sessions

# host_script HOST RELEASE PERIOD PARSE WALK COPY: two minutes with these samples in each.
# Each release has its own folder and build id, and both programs have a function named walk.
host_script() {
    cat <<EOF
host $1
label release $2
stacks
event cycles $3
event faults 1
image file /opt/$2/web 0x10000000 0x10010000 aa$2
symbol 0x10001000 0x100 main
symbol 0x10002000 0x100 _ZN4http5parseEPKci
symbol 0x10003000 0x100 walk
image file /lib/libc.so.6 0x30000000 0x30010000 cc33
symbol 0x30001000 0x100 memcpy
symbol 0x30002000 0x100 walk
thread 10 10 /opt/$2/web web
count 1
sample 7 0x10001010 0x30001010
count 0
EOF
    for second in 0 60; do
        cat <<EOF
at $second
sample $4 0x10001010 0x10002010
sample $5 0x10001020 0x10003010 0x10003010 0x10003020
at $((second + 10))
sample $6 0x10001010 0x10002020 0x30001010
sample 100 0x10001010 0x30002010
EOF
    done
}

# add_host NAME RELEASE PERIOD PARSE WALK COPY
add_host() {
    host_script "$@" | make_session "$FLEET/sessions/$1"
    opreport --session-dir "$FLEET/sessions/$1" --format=jsonl --slice 1m | gzip >"$FLEET/rows/$1.gz"
}

configure_spark() {
    PATH=$OP_TOOLS/spark/bin:$PATH
    # Workers write below SPARK_HOME, so they get one of their own.
    export SPARK_HOME=$FLEET/spark SPARK_SCALA_VERSION=2.13 SPARK_LOCAL_DIRS=$FLEET/scratch
    export SPARK_LOCAL_IP=127.0.0.1 SPARK_LOCAL_HOSTNAME=127.0.0.1 PYTHONDONTWRITEBYTECODE=1
    export PYSPARK_PYTHON=$OP_TOOLS/spark/bin/python TZ=Asia/Kolkata
    mkdir -p "$SPARK_HOME/conf"
    ln -s "$OP_TOOLS"/spark/lib/python3.13/site-packages/pyspark/{bin,jars,python} "$SPARK_HOME"
    cat >"$SPARK_HOME/conf/spark-defaults.conf" <<'EOF'
spark.ui.enabled false
spark.ui.showConsoleProgress false
spark.master.rest.enabled false
spark.sql.shuffle.partitions 2
spark.sql.codegen.wholeStage false
spark.driver.extraJavaOptions -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
spark.executor.extraJavaOptions -XX:TieredStopAtLevel=1 -XX:+UseSerialGC
EOF
}

setup_file() {
    [ -x "$OP_TOOLS/spark/bin/spark-submit" ] || skip "pyspark is not installed"
    export FLEET=$BATS_FILE_TMPDIR STORE=$BATS_FILE_TMPDIR/store
    configure_spark
    mkfifo "$FLEET/request"
    (cd "$FLEET" && exec python "$BATS_TEST_DIRNAME/cluster.py" "$FLEET") >"$FLEET/log" 2>&1 3>&- &
    export CLUSTER=$!

    mkdir "$FLEET/rows"
    add_host a1 41 1000 300 400 200
    add_host a2 41 1000 305 395 200
    add_host a3 41 1000 295 405 200
    add_host b1 42 1000 400 300 200
    add_host b2 42 1000 404 296 200
    add_host b3 42 1000 396 304 200
    add_host odd 43 1000 100 100 700
    add_host slow 44 10000 40 30 30
    opfleet import "$STORE" "$FLEET/rows" >"$FLEET/imported"
}

teardown_file() {
    [ -n "${CLUSTER:-}" ] || return 0
    has_ended "$CLUSTER" || printf 'stop\0' 1<>"$FLEET/request"
    wait_until has_ended "$CLUSTER" || kill "$CLUSTER"
}

setup() {
    OWN=$BATS_TEST_TMPDIR
    SESSION=$OWN/session
}

opfleet() {
    rm -f "$FLEET/status"
    printf '%s\0' "$@" >"$FLEET/request" 3>&- &
    local writer=$!
    until [ -s "$FLEET/status" ]; do
        if has_ended "$CLUSTER"; then
            kill "$writer" 2>/dev/null
            fail "Spark has ended: $(tail -n 30 "$FLEET/log")" || return
        fi
        sleep 0.1
    done
    cat "$FLEET/stdout"
    cat "$FLEET/stderr" >&2
    return "$(cat "$FLEET/status")"
}

# prints ARGUMENT... <EXPECTED
prints() {
    opfleet "$@" >"$OWN/printed"
    diff -u - "$OWN/printed"
}

# stored EXPRESSION: evaluates it on the columns of $OWN/store, as another Parquet reader sees them.
stored() {
    python -c 'import sys, pyarrow.parquet as p
print(eval(sys.argv[2], p.read_table(sys.argv[1]).to_pydict()))' "$OWN/store" "$1"
}

# [STATUS=2] fails TEXT ARGUMENT...: no output, and one line on stderr that holds the text.
fails() {
    run "-${STATUS:-1}" --separate-stderr opfleet "${@:2}"
    assert_equal "$output" ""
    assert_equal "${#stderr_lines[@]}" 1
    assert_contains "$stderr" "$1"
}

@test "an import makes a partition for each day and host, with all of opreport's samples" {
    local total
    total=$(opreport --format=json "session:$FLEET/sessions/"{a1,a2,a3,b1,b2,b3,odd,slow} | jq .samples)
    assert_equal "$(cat "$FLEET/imported")" "added: 72 rows with $total samples"
    assert_equal "$(cd "$STORE" && echo ./*/*/*.parquet | wc -w)" 8
    [ -d "$STORE/day=2023-11-14/machine=odd" ]
}

@test "top has opreport's self and inclusive counts for every function and event" {
    local rows='map([.event, (.image | sub(".*/"; "")), .symbol, .samples, .weight, .inclusive_samples,
        (.inclusive_percent * 100 | round)]) | sort | .[] | @tsv'
    opreport --inclusive --format=json "session:$FLEET/sessions/"{a1,a2,a3} |
        jq -r ".rows | $rows" >"$OWN/expected"
    assert_equal "$(wc -l <"$OWN/expected")" 7
    opfleet top "$STORE" --label release=41 --inclusive --format=json |
        jq -r "[.events[] | {event} + .rows[]] | $rows" | diff -u "$OWN/expected" -
}

@test "events and sampling rates stay apart, and releases in other folders do not" {
    prints top "$STORE" -n 2 <<'EOF'
cycles every 1000 events: 14000 samples from 7 hosts
samples      %  incl. samples  incl. %  hosts  image name  symbol name
   4400  31.43           8200    58.57      7  web         http::parse(char const*, int)
   4400  31.43           4400    31.43      7  web         walk

cycles every 10000 events: 400 samples from 1 host
samples      %  incl. samples  incl. %  hosts  image name  symbol name
    200  50.00            200    50.00      1  libc.so.6   walk
     80  20.00            140    35.00      1  web         http::parse(char const*, int)

faults every 1 events: 56 samples from 8 hosts
samples       %  incl. samples  incl. %  hosts  image name  symbol name
     56  100.00             56   100.00      8  libc.so.6   memcpy
EOF
}

@test "--merge-rates adds weights and never samples, and the filters select" {
    prints top "$STORE" --merge-rates --event 'cyc*' --host a1 --host 's?ow' --app web \
        --symbol http::parse --since 2023-11-15T03:44 --until -1h <<'EOF'
cycles: 3000000 events from 2 hosts
weight      %  incl. weight  incl. %  hosts  image name  symbol name
700000  23.33       1200000    40.00      2  web         http::parse(char const*, int)
EOF
}

@test "regressions finds the function that grew, and only that" {
    prints regressions "$STORE" release=41 release=42 <<'EOF'
cycles every 1000 events: old 6000 samples from 3 hosts, new 6000 samples from 3 hosts
old %  new %  change  score  image name  symbol name
30.00  40.00  +10.00   11.5  web         http::parse(char const*, int)

faults every 1 events: old 21 samples from 3 hosts, new 21 samples from 3 hosts
No function grew by both --min-change and --min-score.
EOF
}

@test "regressions compares different rates only by weight" {
    fails "--merge-rates" regressions "$STORE" release=41 release=44 --event cycles
    run -0 opfleet regressions "$STORE" release=41 release=44 --event cycles --merge-rates --format=json
    assert_equal "$(jq -c '.events[] | [.new, (.rows[] | .image, .symbol, .old_percent, .new_percent)]' <<<"$output")" \
        '[{"hosts":1,"samples":null,"weight":4000000},"libc.so.6","walk",10,50]'
}

@test "one odd host is no regression of its whole side" {
    # With `odd`, memcpy grows from 20% to 32.5%: 17 standard errors of sampling, but 1 among hosts.
    zcat "$FLEET"/rows/{a?,b?,odd}.gz | sed 's/"release":"43"/"release":"42"/' >"$OWN/rows"
    opfleet import "$OWN/store" "$OWN/rows"
    run -0 opfleet regressions "$OWN/store" release=41 release=42 --event cycles --min-score 0 --format=json
    assert_equal "$(jq -c '.events[0].rows[0] | [.symbol, .change, .score]' <<<"$output")" '["memcpy",12.5,1]'
}

@test "outliers names the host and the function" {
    prints outliers "$STORE" --event cycles <<'EOF'
cycles every 1000 events: 14000 samples from 7 hosts
host      %  median %  change  score  image name  symbol name
odd   70.00     20.00  +50.00   48.8  libc.so.6   memcpy

cycles every 10000 events: 400 samples from 1 host
Not compared: too few hosts have this event at this rate.
EOF
    run -0 opfleet outliers "$STORE" --event cycles --label release=41 --inclusive --format=json
    assert_equal "$(jq -c '.events[] | [.hosts, .rows]' <<<"$output")" '[3,[]]'
}

@test "all three questions go by weight where the period varies" {
    # Three hosts have the same samples, but on the third those of memcpy weigh six times as much.
    zcat "$FLEET/rows/a1.gz" | jq -c 'select(.event == "cycles") | .period = null | .frequency = 1000 |
        .host = ("h1", "h2", "h3") | if .host != "h3" then . else
        .labels.release = "42" | .weight *= if .stack[-1] == "memcpy" then 6 else 1 end end' >"$OWN/rows"
    opfleet import "$OWN/store" "$OWN/rows"
    first() {
        checked opfleet "$2" "$OWN/store" "${@:3}" --format=json | jq -c ".events[0].rows[0] | [.symbol, $1]"
    }
    assert_equal "$(first '.samples, .percent' top --host h3)" '["memcpy",400,60]'
    assert_equal "$(first '.old_percent, .new_percent' regressions release=41 release=42)" '["memcpy",20,60]'
    assert_equal "$(first '.host, .percent, .median_percent' outliers)" '["memcpy","h3",60,20]'
}

@test "importing the same rows again changes nothing" {
    local before
    before=$(find "$STORE" -type f | sort)
    zcat "$FLEET"/rows/{a1,a1}.gz >"$OWN/twice"
    prints import "$STORE" "$FLEET/rows" "$OWN/twice" <<'EOF'
added: 0 rows with 0 samples
repeated: 90 rows with 18470 samples
EOF
    assert_equal "$(find "$STORE" -type f | sort)" "$before"
}

@test "exports that overlap, or differ in --slice, count each sample once" {
    SESSION=$FLEET/sessions/a1
    mkdir "$OWN/first" "$OWN/second"
    # Two halves of one minute, the first of them cut into files; and a host that stays untouched.
    report --format=jsonl --slice 1m --until @1700000005 | split -l 1 - "$OWN/first/"
    report --format=jsonl --slice 1m --since @1700000005 --until @1700000065 >"$OWN/first/rest"
    opfleet import "$OWN/store" "$OWN/first" "$FLEET/rows/a2.gz"
    assert_equal "$(stored 'sum(samples)')" $(($(total --until @1700000065) + 2007))

    report --format=jsonl >"$OWN/second/seconds"
    report --format=jsonl --slice 1h --split=cpu >"$OWN/second/hours"
    prints import "$OWN/store" "$OWN/second" <<'EOF'
added: 5 rows with 2007 samples
repeated: 9 rows with 2007 samples
replaced: 7 rows with 1707 samples
EOF
    assert_equal "$(stored 'sum(samples)')" $(($(total) + 2007))
}

@test "damaged and partly overlapping rows are counted and named, and the rest is kept" {
    SESSION=$FLEET/sessions/a1
    mkdir "$OWN/in"
    report --format=jsonl --slice 1h --until @1700000065 >"$OWN/in/early"
    report --format=jsonl --slice 1h --since @1700000005 >"$OWN/in/late"
    zcat "$FLEET/rows/a2.gz" | sed '2s/.$//; 3s/"samples":[0-9]*/"samples":-1/; 4s/.*/[]/' >"$OWN/in/a 2%"
    touch "$OWN/in/failed"
    run -3 --separate-stderr opfleet import "$OWN/store" "$OWN/in" -n 2
    assert_equal "$stderr" "opfleet: 7 rows left out; all others are in the store"
    assert_contains "$output" $'overlapping: 4 rows with 1300 samples\ndamaged: 3 rows\n'
    assert_contains "$output" "
$OWN/in/a 2%:2: not JSON at column"
    assert_contains "$output" "a 2%:3: \"samples\" is -1, not a whole number"
    assert_contains "$output" "a 2%: and 1 more"
    assert_equal "$(grep ': empty; ' <<<"$output" | cut -d : -f 1)" "$OWN/in/failed"
    assert_contains "$output" "in/late:1: its slice at 2023-11-14T22:00:00Z on a1 partly overlaps"
    assert_equal "$(stored 'len(samples)')" 11
}

@test "namesakes both count, a late name replaces the unknown, and names stay text" {
    local name=$'=a\e[31m"é' script
    script="host ../é=%2F
event cycles 1000
image file /bin/app 0x1000 0x9000
symbol 0x2000 16 '$name'
symbol 0x3000 16 '$name'
image anon anon 0x70000 0x80000
thread 7 7 /bin/app
sample 5 0x2000
sample 5 0x3000
sample 3 0x70010
sample 1 0x71010"
    make_session "$OWN/early" <<<"$script"
    make_session "$SESSION" <<<"${script/sample 5/range 0x70000 0x70100 JS:*hot$'\n'sample 5}"
    opreport --session-dir "$OWN/early" --format=jsonl >"$OWN/unnamed"
    report --format=jsonl >"$OWN/named"
    opfleet import "$OWN/store" "$OWN/unnamed" "$OWN/named"
    assert_equal "$(stored 'set(host)')" "{'../é=%2F'}"
    prints top "$OWN/store" <<'EOF'
cycles every 1000 events: 14 samples from 1 host
samples      %  incl. samples  incl. %  hosts  image name  symbol name
     10  71.43             10    71.43      1  app         =a\x1b[31m"é
      3  21.43              3    21.43      1  [jit]       JS:hot
      1   7.14              1     7.14      1  anon        anon
EOF
}

@test "a real recording arrives with opreport's totals" {
    need_root
    operf -g -d "$SESSION" awk 'BEGIN { for (i = 0; i < 5e6; i++) sum += sin(i) }'
    report --format=jsonl >"$OWN/rows"
    opfleet import "$OWN/store" "$OWN/rows"
    opfleet top "$OWN/store" -n 0 --format=json -o "$OWN/top"
    assert_equal "$(jq -c '.events[] | [.samples, .weight, ([.rows[].samples] | add)]' "$OWN/top")" \
        "$(report --format=json | jq -c '.events[] | [.samples, .weight, .samples]')"
}

@test "a failure is one line that names the cause" {
    fails "left by --host nobody; the store covers 2023-11-14T22:13:20Z to 2023-11-14T22:14:30Z" \
        top "$STORE" --since 2023-01-01 --host nobody --event cycles
    fails "left by the new label, release=9" regressions "$STORE" release=41 release=9
    STATUS=2 fails "'41' is not KEY=VALUE" regressions "$STORE" 41 42
    STATUS=2 fails "'noon' is not a time" top "$STORE" --since noon
    fails "holds no rows" top "$OWN/none"
    fails "$OWN/none" import "$OWN/store" "$OWN/none"
    fails "holds other files" import "$FLEET/rows" "$FLEET/rows/a1.gz"
    mkdir "$OWN/store" && touch "$OWN/store/_importing"
    fails "another import" import "$OWN/store" "$FLEET/rows/a1.gz"
}

@test "two executors did the work, and Spark listens on loopback only" {
    run -0 opfleet executors
    assert_equal "$(jq -c 'map(. > 0)' <<<"$output")" "[true,true]"
    local family=$CLUSTER parents=$CLUSTER
    while parents=$(pgrep -d , -P "$parents"); do
        family+=,$parents
    done
    ss -Hltnp | grep -E "pid=(${family//,/|})," | awk '{ print $4 }' >"$OWN/addresses"
    [ -s "$OWN/addresses" ]
    run -1 grep -vE '^(127\.0\.0\.1|\[::ffff:127\.0\.0\.1\]|\[::1\]):' "$OWN/addresses"
}

@test "the command starts a Spark of its own, and stdout holds only the result" {
    cd "$OWN"
    "$OP_SOURCE/scripts/fleet/opfleet.py" top "$STORE" --master 'local[1]' --event faults --format=json >result
    assert_equal "$(jq '.events[].samples' result)" 56
}
