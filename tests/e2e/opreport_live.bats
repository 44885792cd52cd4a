#!/usr/bin/env bats
# opreport --live in a real terminal.
# packages: tmux jq
# shellcheck disable=SC2154 # run sets $stderr
# bats file_tags=serial

load lib/common
load lib/daemon
load lib/sessions

setup() {
    need_command tmux
    cd "$BATS_TEST_TMPDIR" || return
    export LC_ALL=C.UTF-8
}

teardown() {
    [ -n "${BATS_TEST_COMPLETED:-}" ] || screen || true
    terminal kill-server 2>/dev/null || true
    end_spawned
}

terminal() {
    tmux -S tmux.socket -f /dev/null "$@" 3>&-
}

# Once it ends, its status is in the file "status".
open_live() {
    terminal new-session -d -x 100 -y 24 \
        "opreport --live --session-dir '$SESSION' $*; echo \$? >status; cat"
}

screen() {
    terminal capture-pane -p | tr -s ' '
}

screen_has() {
    [[ $(screen) == *"$1"* ]]
}

screen_lacks() {
    local shown
    shown=$(screen)
    [[ $shown == *[![:space:]]* && $shown != *"$1"* ]]
}

# press KEY... EXPECTED
press() {
    terminal send-keys "${@:1:$#-1}"
    wait_until screen_has "${!#}"
}

quit() {
    terminal send-keys q
    wait_until test -s status
    assert_equal "$(cat status)" 0
}

@test "it sorts, filters and drills down through an exact session" {
    two_programs | make_session "$SESSION"
    open_live
    wait_until screen_has $' 40.00% 50.00% 40 web web http::parse(char const*, int)\n 20.00% 20.00% 20 web web walk'
    screen_has "NOT RECORDING 100 samples of cycles"
    press s $'Total v Samples Program Image Function\n 0.00% 70.00% 0 web web main'
    press r $'Function\n 5.00% 5.00% 5 db vmlinux sys_read'
    press r / M E M x BSpace Enter $'Function\n 10.00% 10.00% 10 web libc.so.6 memcpy\n 7.00% 7.00% 7 db libc.so.6 memcpy\n\n'
    press Down Enter $' 7.00% 7 called by db scan\n 7.00% 7 spent at 0x1010'
    press Enter $'Self 18.00%, total 30.00%: scan in db'
    wait_until screen_has $' 7.00% 7 calls libc.so.6 memcpy\n 5.00% 5 calls vmlinux sys_read'
    press Left Left 'Functions matching "MEM"'
    press / z "Nothing matches"
    press Escape "sys_read"
    press 2 $' 18.00% 18 /srv/db\n 17.00% 17 /gone/libc.so.6'
    press Tab $' 70.00% 70 /srv/web\n 30.00% 30 /srv/db'
    press End Enter "Functions of /srv/db"
    wait_until screen_lacks walk
    press '?' "pause or go on"
    press x "sys_read"
    terminal resize-window -x 9 -y 2
    terminal send-keys NPage
    terminal resize-window -x 100 -y 24
    wait_until screen_has " 5.00% 5.00% 5 db vmlinux sys_read"
    quit
}

@test "it leads from a timeline or a container to the function, in seconds and cores" {
    planted_spike 1699920000 | make_session "$SESSION"
    TZ=UTC open_live --timeline --by container
    wait_until screen_has $'03:12:00 rise 1.400 web for 2m, usually 0.200\n03:28:00 240.000 2.000 2.000 billing ###'
    press Enter $'03:12:00 to 03:14:00\nFunctions in web'
    press a $'Samples seconds cores Program Image Function\n 30.77% 30.77% 14400 144.000 1.200 java java compress'
    press Enter " 14400 144.000 1.200 called by java serve"
    press 4 $'cores container\n 73.31% 1022000 10220 2.000 billing'
    press 1 " 1124200 11242 2.200 java java serve"
    press 5 "Timeline in steps of 2m"
    wait_until screen_has rise
    press NPage NPage NPage NPage NPage "02:31:10 not recorded for 4m50s"
    quit
}

@test "it ranks by weight where the period varies" {
    varying_period | make_session "$SESSION"
    open_live
    wait_until screen_has $' 99.10% 99.10% 10 app app bulk\n 0.90% 0.90% 90 app app rare'
    press Enter $' 99.10% 10 called by app main\n 99.10% 10 spent at 0x3000'
    quit
}

@test "it takes --frames, and lists an interpreted function's lines" {
    interpreted_program /app/a.py | make_session "$SESSION"
    open_live --frames=source
    wait_until screen_has ' 100.00% 100.00% 10 python [python] work'
    press Enter $' 80.00% 8 spent at a.py:6\n 20.00% 2 spent at a.py:5'
    quit
}

@test "names stay text, and e shows the next event" {
    make_session "$SESSION" <<EOF
event cycles 1000
event faults 1
image anon anon 0x70000 0x80000
thread 7 7 /bin/app
range 0x70000 0x70100 '$(printf '\033]2;owned\007%%s\377漢字')'
range 0x71000 0x71100 $(printf '長%.0s' {1..200})
range 0x72000 0x72100 faulting
sample 6 0x70010
sample 2 0x71010
count 1
sample 3 0x72010
EOF
    open_live
    wait_until screen_has '\x1b]2;owned\x07%s\xff漢字'
    wait_until screen_has $'長長\n\n'
    assert_equal "$(screen | grep -c 長)" 1
    run -0 terminal display -p '#{pane_title}'
    assert_lacks "$output" owned
    press e "3 samples of faults"
    press Enter "record with --callgraph"
    quit
}

@test "it follows a running daemon, pauses, and keeps its last picture when the daemon ends" {
    need_root
    local name
    for name in early late; do
        echo "int main(void); void ${name}_spin(void) { for (;;); } int main(void) { ${name}_spin(); }" |
            cc -xc -o "$name" -
    done
    start_daemon
    open_live "$PWD/early,$PWD/late"
    wait_until screen_has "no samples"
    spawn ./early
    wait_until screen_has early_spin
    screen_has "LIVE"
    press - "in the last 5 s"
    press Space PAUSED
    kill "$SPAWNED"
    spawn ./late
    wait_until has_samples late_spin 20
    screen_lacks late_spin
    press Space late_spin
    wait_until screen_lacks early_spin
    stop_daemon
    wait_until screen_has "NOT RECORDING"
    screen_has late_spin
    quit
}

@test "it refuses a pipe, and a selection that can never fill" {
    two_programs | make_session "$SESSION"
    refused "--live needs a terminal" --live
    open_live comm:nobody
    wait_until test -s status
    assert_equal "$(cat status)" 1
    wait_until screen_has "no samples are left by comm:nobody"
}
