#!/usr/bin/env bats
# --inline and --frames in every view, and the lines of scripts in opannotate.
# packages: gcc binutils jq
# shellcheck disable=SC2154 # run sets $stderr

load lib/common
load lib/sessions

setup() {
    cd "$BATS_TEST_TMPDIR" || return
    SESSION=$PWD/session APP=$PWD/app
}

# native INNER [NAME]: outer() has INNER samples in inner(), 3 in middle() and 1 of its own.
native() {
    [ -e "$APP" ] || gcc -g -O0 -fPIE -pie -o "$APP" "$WORKLOADS/report/inlined.c"
    local main
    main=$(address_of "$APP" main 4)
    make_session "$SESSION" "${2:-current}" <<EOF
stacks
event cycles 1000
image file $APP 0x10000000 0x10010000 $(build_id "$APP")
symbol $(address_of "$APP" main) 8 main
symbol $(address_of "$APP" outer) 12 outer
thread 7 7 $APP
sample $1 $main $(address_of "$APP" inner_code)
sample 3 $main $(address_of "$APP" middle_code)
sample 1 $main $(address_of "$APP" outer_code)
EOF
}

folded() {
    checked report --format=folded "$@" | paste -sd,
}

flat() {
    checked report -n "$@" | grep -v '^---' | xargs -d '\n' | tr -s ' \t' ' ' | sed 's/^ //'
}

places() {
    checked report -lg --format=json "$@" |
        jq -r '[.rows[] | "\(.samples) \(.kind) \(.symbol) \(.file // "" | sub(".*/"; "")):\(.line)"] | join(", ")'
}

@test "--inline makes frames of the functions that DWARF says are inlined, in every view" {
    native 6
    native 1 old
    assert_equal "$(folded)" "app;main;outer 10"
    assert_equal "$(folded --inline)" "app;main;outer 1,app;main;outer;middle 3,app;main;outer;middle;inner 6"
    assert_equal "$(places --inline)" "6 user inner inlined.c:4, 3 user middle inlined.c:9, 1 user outer inlined.c:16"
    assert_equal "$(flat --inline --inclusive -i middle)" "3 30.0000 9 90.0000 middle"
    assert_equal "$(flat --inline -c -i middle)" \
        "9 100.000 outer 3 30.0000 middle 6 66.6667 inner 3 33.3333 middle [self]"
    assert_contains "$(flat --inline -dg -i middle)" "3 100.000 inlined.c:12"
    assert_equal "$(flat --inline -l '{' session:old '}' '{' '}')" \
        "6 60.0000 +200.0000 inner 3 30.0000 -50.0000 middle 1 10.0000 -50.0000 outer"
    assert_equal "$(report --inline -l --format=csv -n | cut -d, -f2,7 | xargs)" "6,inner 3,middle 1,outer"
    assert_equal "$(report --inline --format=jsonl -i inner | jq -c .stack)" '["main","outer","middle","inner"]'
    assert_contains "$(report --inline -Xcg)" 'name="inner" file='
    cmp <(report --format=pprof) <(report --format=pprof --inline)
    assert_equal "$(flat --inline)" "10 100.000 app"
    run -0 --separate-stderr report -l --inline
    assert_equal "$stderr" ""
}

@test "--inline says where it lacks debug information" {
    native 6
    strip -g "$APP"
    run -0 --separate-stderr rows --inline
    assert_equal "$output" "10 outer"
    assert_contains "$stderr" "100.0% of the samples are in code without debug information, most of all in $APP"
}

@test "--inline keeps the inlined callers of generated code, from line tables and from stored frames" {
    make_session "$SESSION" <<EOF
stacks
event cycles 1000
image anon anon 0x70000 0x80000
image compiled [jit] 0x1000000000 0x2000000000
function 1 A.run A.java 2
function 2 A.caller A.java 10
thread 7 7 /bin/java
line 0 0 3 A.java
line 16 0 11 A.java A.caller
line 16 1 4 A.java
range 0x70000 0x70100 A.run
range 0x71000 0x71100 A.leaf
sample 1 0x70001
sample 2 0x70010
sample 4 0x70010 0x71000
sample 8 0x1001000004 0x100200000b/inlined
EOF
    assert_equal "$(folded)" "java;A.run 11,java;A.run;A.leaf 4"
    assert_equal "$(folded --inline)" "java;A.run 1,java;A.run;A.caller 10,java;A.run;A.caller;A.leaf 4"
    assert_equal "$(rows --inline)" "10 A.caller, 4 A.leaf, 1 A.run"
    assert_equal "$(opannotate --session-dir "$SESSION" --format=json | jq -c '[.files[0].lines[] | [.line, .samples[0]]]')" \
        "[[3,1],[11,10]]"
}

@test "--frames chooses between a language's frames and its interpreter's" {
    interpreted_program /app/a.py | make_session "$SESSION"
    assert_equal "$(folded)" "python;start;main;work 5,python;start;main;work;malloc 5"
    assert_equal "$(folded --frames=all)" "$(folded)"
    assert_equal "$(folded --frames=source)" "python;main;work 10"
    assert_equal "$(folded --frames Native)" "python;start;eval 5,python;start;eval;malloc 5"
    assert_equal "$(places --frames=source)" "10 interpreted work a.py:4"
    assert_equal "$(rows --frames=native)" "5 eval, 5 malloc"
    assert_equal "$(flat --frames=source)" "10 100.000 python 10 100.000 [python]"
    assert_equal "$(flat -d --frames=source)" \
        "00000000 10 100.000 [python] work 00000000 2 20.0000 a.py:5 00000000 8 80.0000 a.py:6"
    assert_contains "$(report -Xdg)" 'vmaoffset="00000000" line="6"'
    assert_equal "$(report --format=jsonl --frames=source | jq -c '[.kind, .stack_images]')" \
        '["interpreted",["[python]","[python]"]]'
    refused "--frames takes all|source|native, not 'python'" --frames=python
}

@test "a function has one name in all tiers, and namesakes in two files stay apart" {
    make_session "$SESSION" <<EOF
event cycles 1000
image anon anon 0x70000 0x80000
image interpreted [js] 0x1000000000 0x2000000000
function 1 JS:~f /a.js 1
function 2 init /a.js 5
function 3 init /b.js 7
thread 7 7 /bin/node
range 0x70000 0x70100 JS:*f [jit] /a.js 1
sample 8 0x70001
sample 4 0x1001000002
sample 2 0x1002000006
sample 1 0x1003000008
EOF
    assert_equal "$(places)" \
        "8 jit JS:f a.js:1, 4 interpreted JS:f a.js:1, 2 interpreted init a.js:5, 1 interpreted init b.js:7"
    assert_equal "$(folded)" "node;JS:f 12,node;init 3"
}

@test "opannotate shows a script's hot lines, with the native time below them" {
    printf '%s\n' 'def main():' '    work()' '' 'def work():' '    n = 1' '    return [n]' >a.py
    touch -d 2020-01-01 a.py
    interpreted_program "$PWD/a.py" | make_session "$SESSION"
    run -0 --separate-stderr opannotate --session-dir "$SESSION"
    assert_contains "$(tr -s ' ' <<<"$output")" \
        $':def work(): /* work total: 10 100.000 */\n 2 20.0000 : n = 1\n 8 80.0000 : return [n]'
    assert_contains "$stderr" "--frames=all"
    run -0 --separate-stderr opannotate --session-dir "$SESSION" --frames=all
    assert_contains "$output" '3 30.0000 :    return [n]'
    run -0 --separate-stderr opannotate --session-dir "$SESSION" -a
    assert_contains "$output" '<eval>'
    run -0 --separate-stderr opannotate --session-dir "$SESSION" -as --frames=source
    assert_contains "$stderr" '[python] is interpreted; use --source'
}
