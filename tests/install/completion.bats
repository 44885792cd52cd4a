#!/usr/bin/env bats
# Completion, as an interactive bash does it on a terminal.
# packages: bash-completion python3
# bats file_tags=serial

load lib/install

setup_file() {
    stage "$BATS_FILE_TMPDIR/stage"
}

setup() {
    PATH=$PREFIX/bin:$PATH
    cd "$BATS_TEST_TMPDIR" || return
    mkdir "my profiles"
    touch my.data
}

# typed LINE...: what each becomes on Tab, a line for each.
typed() {
    XDG_DATA_DIRS=$PREFIX/share python3 "$OP_SOURCE/tests/install/lib/press_keys.py" "$@"
}

# assert_completions LINE RESULT...
assert_completions() {
    local lines=() results=()
    while [ $# -gt 0 ]; do
        lines+=("$1"$'\t') results+=("$2")
        shift 2
    done
    diff <(printf '%s\n' "${results[@]}") <(typed "${lines[@]}")
}

@test "each command offers exactly the flags that it has" {
    for command in "$OP_BUILD"/bin/op*; do
        command=${command##*/}
        # Escape and * inserts all completions.
        offered=$(typed "$command --"$'\e*' | tr ' ' '\n' | grep -- ^-- | sort)
        assert_equal "$offered" "$(flags_of "$command")"
    done
}

@test "a flag's choices are offered after a space or an equals sign, and in lists" {
    assert_completions \
        'opreport --format=fo' 'opreport --format=folded ' \
        'opreport --format pp' 'opreport --format pprof ' \
        'opreport -D sm' 'opreport -D smart ' \
        'opreport --sort image,app' 'opreport --sort image,app-name ' \
        'opresolve --format j' 'opresolve --format json ' \
        'optrace --clock=m' 'optrace --clock=monotonic ' \
        'oprofiled --callgraph=d' 'oprofiled --callgraph=dwarf ' \
        'oprofiled --frequency ' 'oprofiled --frequency '
}

@test "folders, files, events, groups and processes are offered where they belong" {
    assert_completions \
        'opreport --session-dir my' 'opreport --session-dir my\ profiles/' \
        'oprofiled --session-dir=my' 'oprofiled --session-dir=my\ profiles/' \
        'opresolve -e my.' 'opresolve -e my.data ' \
        'opimport my.' 'opimport my.data ' \
        'operf -e cpu-clock,page-f' 'operf -e cpu-clock,page-faults ' \
        'opcontrol --event=context' 'opcontrol --event=context-switches ' \
        'oprofiled --read-group nogro' 'oprofiled --read-group nogroup '
    assert_contains "$(typed $'opresolve --pid \e*')" " $$ "
}

@test "actions and the keys of specifications are offered" {
    assert_completions \
        'opprobe tr' 'opprobe trace ' \
        'opprobe --format json l' 'opprobe --format json list ' \
        'opprobe list my.' 'opprobe list my.data ' \
        'opreport -l tg' 'opreport -l tgid:'
}

@test "a command that is to be run is completed as itself" {
    assert_completions \
        'operf -g opresol' 'operf -g opresolve ' \
        'operf --callgraph opresol' 'operf --callgraph opresolve ' \
        'operf --events=cpu-clock:u -d x opreport --no-h' 'operf --events=cpu-clock:u -d x opreport --no-header ' \
        'optrace --count -- opresol' 'optrace --count -- opresolve ' \
        'opprobe count a:b -- opresol' 'opprobe count a:b -- opresolve '
}

@test "what is typed is never run" {
    # shellcheck disable=SC2016 # it must stay text
    typed $'opreport $(touch ran) --format \t' $'opreport --sort $(touch ran),\t' \
        $'opreport --$(touch\\ ran)=\t' $'opreport -[`touch ran`] \t' $'opreport "" \t' >/dev/null
    [ ! -e ran ]
}
