#!/usr/bin/env bats
# What opreport prints for exact sessions: layouts, formats, notices, and other people's text.
# packages: python3
# shellcheck disable=SC2154 # run sets $stderr

load lib/common
load lib/sessions

setup_file() {
    two_programs | make_session "$BATS_FILE_TMPDIR/session"
}

setup() {
    SESSION=$BATS_FILE_TMPDIR/session
}

# own_session <SCRIPT: a session with one event, and a program at 0x1000 that pid 7 runs.
own_session() {
    SESSION=$BATS_TEST_TMPDIR/session
    {
        printf '%s\n' stacks "event cycles 1000" "${EVENT:-}" "thread 7 7 '${APP:-/bin/app}'" \
            "image file '${APP:-/bin/app}' 0x1000 0x9000 aa11" "image anon anon 0x70000 0x80000"
        cat
    } | make_session "$SESSION"
}

# prints ARGUMENT... <EXPECTED, after the lines on the CPU and the events.
prints() {
    diff - <(report "$@" </dev/null | sed '/^CPU: /d; /^Counted /d; s/^\t/ TAB/')
}

@test "the default view nests images under their program" {
    run -0 --separate-stderr report
    assert_equal "${lines[0]}" "CPU: Model T, speed 1000 MHz (estimated)"
    assert_equal "${lines[1]}" \
        "Counted cycles events (an event) with a unit mask of 0x00 (No unit mask) count 1000"
    assert_equal "$stderr" ""
    prints -t 10 <<'EOF'
      cycles:1000|
  samples|      %|
------------------
       70 70.0000 web
 TAB      cycles:1000|
 TAB  samples|      %|
 TAB------------------
 TAB       60 85.7143 web
 TAB       10 14.2857 libc.so.6
       30 30.0000 db
 TAB      cycles:1000|
 TAB  samples|      %|
 TAB------------------
 TAB       18 60.0000 db
EOF
    prints -n -f -m lib -t 10 <<'EOF'
       60 60.0000 /srv/web
       18 18.0000 /srv/db
       17 17.0000 /gone/libc.so.6
EOF
}

@test "-l, -d, -a and -% lay out their columns" {
    prints -l -a -t 10 <<'EOF'
samples  cum. samples  %        cum. %     image name               app name                 symbol name
40       40            40.0000  40.0000    web                      web                      http::parse(char const*, int)
20       60            20.0000  60.0000    web                      web                      walk
18       78            18.0000  78.0000    db                       db                       scan
10       88            10.0000  88.0000    libc.so.6                web                      memcpy
EOF
    prints -d -% db -e memcpy <<'EOF'
vma      samples  %        image name               symbol name
0000000000001000 18       78.2609  db                       scan
  0000000000001010 18       78.2609
ffffffff81001000 5        21.7391  vmlinux                  sys_read
  ffffffff81001010 5        21.7391
EOF
}

@test "a tiny share is written with an exponent" {
    own_session <<<$'symbol 0x2000 16 hot\nsymbol 0x3000 16 cold\nsample 199999 0x2000\nsample 1 0x3000'
    prints -ln <<<$'199999   99.9995  hot\n1        5.0e-04  cold'
}

@test "sorting and demangling follow their flags" {
    assert_equal "$(rows -D none -s symbol web)" "40 _ZN4http5parseEPKci, 10 memcpy, 20 walk"
    assert_equal "$(rows -D plain -r web)" "10 memcpy, 20 walk, 40 http::parse"
    assert_equal "$(rows -s app-name,vma -x -D plain)" "18 scan, 40 http::parse, 20 walk"
}

@test "-c counts a recursive call once for each sample" {
    prints -c -i main,walk web <<'EOF'
samples  %        image name               symbol name
-------------------------------------------------------------------------------
  20       50.0000  web                      main
  20       50.0000  web                      walk
20       28.5714  web                      walk
  20       50.0000  web                      walk
  20       50.0000  web                      walk [self]
-------------------------------------------------------------------------------
0              0  web                      main
  50       71.4286  web                      http::parse(char const*, int)
  20       28.5714  web                      walk
  0              0  web                      main [self]
-------------------------------------------------------------------------------
EOF
}

@test "inclusive shares count a recursive function once" {
    prints --inclusive -D plain web <<'EOF'
samples  %        incl. samples  incl. %  image name               symbol name
0              0  70             100.000  web                      main
40       57.1429  50             71.4286  web                      http::parse
20       28.5714  20             28.5714  web                      walk
10       14.2857  10             14.2857  libc.so.6                memcpy
EOF
}

@test "folded stacks are merged, sorted and plainly named" {
    prints --format=folded <<'EOF'
db;scan 18
db;scan;memcpy 7
db;scan;sys_read 5
web;main;http::parse 40
web;main;http::parse;memcpy 10
web;main;walk;walk;walk;walk 20
EOF
}

@test "a list of CPUs or --split gives columns, and --merge takes them away" {
    prints -l -x cpu:0,1 web -D plain <<'EOF'
Samples on CPU 0
Samples on CPU 1
samples  %        samples  %        symbol name
40       100.000  0              0  http::parse
0              0  20       100.000  walk
EOF
    prints -x --split=tgid <<'EOF'
Processes with a thread group ID of 10
Processes with a thread group ID of 20
          tgid:10|          tgid:20|
  samples|      %|  samples|      %|
------------------------------------
       60 100.000         0       0 web
        0       0        18 100.000 db
EOF
    prints -n -x -m cpu cpu:0,1 web <<<'       60 100.000 web'
    assert_equal "$(report --format=json --split=tid -x | jq -c '[.rows[].tid]')" "[10,11,20]"
}

@test "two events are never mixed" {
    EVENT="event faults 1" own_session <<'EOF'
symbol 0x2000 16 compute
symbol 0x3000 16 touch
count 1
sample 9 0x3000
count 0
sample 3 0x2000
sample 1 0x3000
EOF
    prints -ln cpu:0,1 <<'EOF'
3        75.0000  0              0  compute
1        25.0000  9        100.000  touch
EOF
    assert_equal "$(report -l --format=json | jq -c '[.rows[] | [.event, .percent + 0]]' | sed 's/\.0//g')" \
        '[["faults",100],["cycles",75],["cycles",25]]'
    run -0 --separate-stderr report --format=folded
    assert_equal "$output" $'app;compute 3\napp;touch 1'
    assert_contains "$stderr" "choose another with event:faults"
    refused "by event or by --split" --split=cpu
}

@test "JSON, CSV and jsonl have their documented keys, and the same totals" {
    assert_equal "$(report -l --format=json -i sys_read | tr -d ' \n')" \
        '{"samples":5,"lost":0,"duration_ns":3000000000,"events":[{"name":"cycles","unit":"events","samples":5,"weight":5000}],"rows":[{"event":"cycles","samples":5,"weight":5000,"percent":100.0,"app":"/srv/db","image":"vmlinux","symbol":"sys_read","kind":"kernel"}]}'
    assert_equal "$(report --format=json | jq -c '.rows[0] | [.samples, has("symbol")]')" "[60,false]"
    prints -l --format=csv -t 40 <<'EOF'
event,samples,weight,percent,app,image,symbol,kind
cycles,40,40000,40.0,/srv/web,/srv/web,"http::parse(char const*, int)",user
EOF
    assert_equal "$(report --format=jsonl web lib-image:libc.so.6 | jq -c '.export_us |= . > 17e14')" \
        '{"time":"2023-11-14T22:13:20.000Z","duration_ns":1000000000,"host":"box","boot_id":"box","labels":{"release":"41","zone":"east"},"pid":10,"tid":10,"comm":"web","cgroup":"/system.slice/web.service","app":"/srv/web","event":"cycles","unit":"events","period":1000,"frequency":null,"unit_mask":0,"image":"/gone/libc.so.6","build_id":"cc33","symbol":"memcpy","kind":"user","samples":10,"weight":10000,"stack":["main","http::parse(char const*, int)","memcpy"],"stack_images":["/srv/web","/srv/web","/gone/libc.so.6"],"first_us":1700000000500000,"last_us":1700000000500000,"export_us":true,"row":1}'
    assert_equal "$(report --format=jsonl --slice 1m | jq -cs 'group_by(.time) | map([.[0].time, (map(.samples) | add)])')" \
        '[["2023-11-14T22:13:00.000Z",70],["2023-11-14T22:14:00.000Z",30]]'
}

@test "XML is well formed and adds up, whole or split" {
    for split in "" --split=cpu --split=tid; do
        report -Xc ${split:+"$split"} >"$BATS_TEST_TMPDIR/xml"
        /usr/bin/python3 - "$BATS_TEST_TMPDIR/xml" <<'EOF'
import sys, xml.etree.ElementTree as tree
root = tree.parse(sys.argv[1]).getroot()
paths = "binary/symbol/count", "binary/module/symbol/count", "process/thread/module/symbol/count"
assert sum(int(count.text) for path in paths for count in root.findall(path)) == 100
assert {s.get("idref") for s in root.iter("symbol")} == {s.get("id") for s in root.iter("symboldata")}
assert {c.get("class") for c in root.iter("count")} - {None} == {c.get("name") for c in root.iter("class")}
EOF
    done
}

@test "recompilations of a generated function are one row, and static namesakes are two" {
    own_session <<'EOF'
symbol 0x2000 16 helper
symbol 0x3000 16 helper
range 0x70000 0x70100 "JS:^hot app.js:1:13"
range 0x71000 0x71100 "JS:*once app.js:9:1"
sample 10 0x70010
sample 3 0x71010
at 1
range 0x72000 0x72100 "JS:*hot app.js:1:13"
range 0x73000 0x73100 "JS:*hot app.js:1:13"
sample 20 0x72010
sample 30 0x73010
sample 2 0x2000
sample 1 0x3000
EOF
    assert_equal "$(rows)" "60 JS:hot app.js:1:13, 3 JS:*once app.js:9:1, 2 helper, 1 helper"
    assert_equal "$(rows -D none -i '*hot*')" "50 JS:*hot app.js:1:13, 10 JS:^hot app.js:1:13"
}

@test "so are those that Node 26 marks as replaced on the stack, and those that Node 18 spells otherwise" {
    own_session <<'EOF'
range 0x70000 0x70100 "JS:o*open app.js:1:13"
range 0x71000 0x71100 "JS:o+open app.js:1:13"
range 0x72000 0x72100 "JS:*'open app.js:1:13"
range 0x73000 0x73100 "LazyCompile:*old app.js:9"
range 0x74000 0x74100 "Function:^old app.js:9"
sample 10 0x70010
sample 10 0x71010
sample 10 0x72010
sample 3 0x73010
sample 3 0x74010
EOF
    assert_equal "$(rows)" "30 JS:open app.js:1:13, 6 JS:old app.js:9"
}

@test "-g gives the lines of generated code" {
    own_session <<'EOF'
line 16 0 4 /src/a.js
line 32 0 90 /src/lib.js inlined
line 32 1 5 /src/a.js
range 0x70000 0x70100 tabled
range 0x71000 0x71100 announced [jit] /src/b.lua 12
sample 3 0x7001f
sample 2 0x70020
sample 1 0x71010
EOF
    prints -dgn <<'EOF'
00070000 5        83.3333  a.js:4                      [jit]                    tabled
  0007001f 3        60.0000  a.js:4
  00070020 2        40.0000  lib.js:90
00071000 1        16.6667  b.lua:12                    [jit]                    announced
  00071010 1        100.000  b.lua:12
EOF
}

@test "unnamed generated code gets the line that would name it, and its runtime's switch" {
    local app advice
    while read -r app advice; do
        rm -rf "$BATS_TEST_TMPDIR/session"
        APP=$app own_session <<<$'sample 50 0x70010\nsample 50 0x2000'
        run -0 --separate-stderr report -l
        assert_contains "$stderr" "50.0% of the samples are in unnamed generated code"
        assert_contains "$stderr" "$advice"
        assert_equal "${stderr_lines[1]}" \
            "    echo \"add_mapping jit 0x70000 0x80000 pid=7\" > $(realpath "$SESSION")/oprofiled.ipc"
        case $app in
        *nodemon | *pypy*) assert_lacks "$stderr" "As a fallback" ;;
        *) assert_contains "$stderr" "As a fallback" ;;
        esac
        if [ "$app" = /bin/nodemon ]; then
            assert_lacks "$stderr" "operf --jit"
        else
            assert_contains "$stderr" "operf --jit"
        fi
    done <<'EOF'
/usr/bin/node --perf-basic-prof
/opt/jdk/bin/java --attach-jvm
/usr/bin/python3.13 -X perf
/usr/lib/pypy3/bin/pypy3-c PYPYLOG
/bin/nodemon nodemon (pid 7)
EOF
}

@test "the line for a vast region covers the samples, and no more than the pipe accepts" {
    own_session <<<$'image anon anon 0x100000000 0x900000000\nsample 50 0x500000000'
    run -0 --separate-stderr report
    assert_contains "$stderr" "add_mapping jit 0x480000000 0x580000000 pid=7"
}

@test "loss, throttling and truncated stacks are reported on stderr" {
    own_session <<'EOF'
symbol 0x2000 16 deep
image cut [truncated] 0 1
sample 1 0 0x2000
sample 3 0x2000
counter 0 11
counter 2 1
counter 4 2
counter 6 1
EOF
    run -0 --separate-stderr report --format=json
    assert_equal "$(jq .lost <<<"$output")" 12
    assert_contains "$stderr" "12 samples were lost: 11 did not fit"
    assert_contains "$stderr" "throttled sampling 2 times"
    assert_lacks "$stderr" truncated
    run -0 --separate-stderr report --format=folded
    assert_equal "${lines[0]}" "app;[truncated];deep 1"
    assert_contains "$stderr" "1 stack (25.0%) is truncated"
    assert_contains "$stderr" "1 outran the copy of the stack"
}

@test "names stay text in every format" {
    local name=$'=cmd|<b>&";\e[31m\r\xff\xef\xbf\xbe,é'
    APP=$'/bin/-a\e]0;' own_session <<<"symbol 0x2000 16 '$name'"$'\nsample 9 0x2000\nsample 9 0x70000'
    cd "$BATS_TEST_TMPDIR"
    for view in "" -l -c -d -X --format={json,jsonl,folded} "-l --format=csv"; do
        # shellcheck disable=SC2086 # a view may be two words
        report $view >out 2>&1
        run -1 grep -c $'[\e\r]' out
        iconv -f utf-8 -t utf-8 out >/dev/null
    done
    assert_equal "$(report --format=folded -x | tr -cd ';')" ";"
    report -X >xml
    report -lx --format=csv >csv
    report -lx --format=json >json
    /usr/bin/python3 - <<'EOF'
import csv, json, xml.etree.ElementTree as tree
names = [symbol.get("name") for symbol in tree.parse("xml").iter("symboldata")]
assert any(name.startswith('=cmd|<b>&";') and name.endswith(",é") for name in names), names
(row,) = csv.DictReader(open("csv", encoding="utf-8"))
assert row["symbol"].startswith("'=cmd|<b>&\";") and row["kind"] == "user", row
assert "\\x0d\\xff" in row["symbol"], row
assert json.load(open("json", encoding="utf-8"))["rows"][0]["symbol"] == '=cmd|<b>&";\x1b[31m\r\ufffd\ufffe,é'
EOF
}

@test "a closed pipe is no error, and a full disk is" {
    run -0 /usr/bin/python3 -c '
import os, subprocess, sys
reader, writer = os.pipe()
os.close(reader)
sys.exit(subprocess.call(sys.argv[1:], stdout=writer))' opreport --session-dir "$SESSION" -l
    assert_equal "$output" ""
    refused "No space left" -l -o /dev/full
}
