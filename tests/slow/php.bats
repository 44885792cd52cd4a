#!/usr/bin/env bats
# Debian's PHP, which is stripped, on the command line and as php-fpm.
#
# packages: php-cli php-fpm php-opcache libfcgi-bin

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/stacks
load ../e2e/lib/runtimes
load ../workloads/php/common

PHP=/usr/bin/php

setup() {
    need_bpf
    need_command $PHP
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_spawned
}

@test "every kind of call gives the true stack and line" {
    check_php $PHP
    assert_loop_lines "$KNOWN" burn
}

@test "so it does with opcache's compilers" {
    check_php_jit $PHP -dzend_extension=opcache
}

@test "the daemon gives a running script its shares, and never stops it" {
    spawn $PHP -n "$KNOWN" shares 60
    local service=$SPAWNED switches
    start_daemon --callgraph --pid "$service"
    wait_until is_followed "$service"
    control --status | grep -E "^Followed: PHP 8\.[0-9]+\.[0-9]+.* \(pid $service\)\$"
    wait_until has_samples burn 100
    switches=$(voluntary_switches "$service")
    control --reset
    wait_until has_samples burn 400
    fold_session
    assert_true_chains "$WORKLOADS/php/known.chains" . heavy light
    assert_between "$(share ';shares;' ';heavy;')" 62 88 "the share of heavy"
    assert_not_stopped "$service" "$switches"
}

request() {
    SCRIPT_FILENAME=$PWD/$1 REQUEST_METHOD=GET cgi-fcgi -bind -connect "$PWD/socket" </dev/null | grep -q served
}

# check_fpm [FLAG...]: the two pages are alike in all but their names, so that without opcache each
# request puts its functions at the addresses of the other page's.
check_fpm() {
    local fpm=(/usr/sbin/php-fpm[0-9]*) page
    need_command "${fpm[0]}"
    need_command cgi-fcgi
    share_tmpdir
    cp "$KNOWN" .
    for page in even:page_of_even odd:page_of__odd; do
        echo "<?php require 'known.php'; function ${page#*:}() { for (\$i = 0; \$i < 150; \$i++) ${page%:*}(); }
            ${page#*:}(); echo 'served';" >"${page#*:}.php"
    done
    printf '%s\n' '[global]' "error_log=$PWD/fpm.log" '[pool]' user=nobody group=nogroup "listen=$PWD/socket" \
        pm=static pm.max_children=1 pm.max_requests=20 >fpm.conf
    spawn "${fpm[0]}" -n -F -y fpm.conf "$@"
    local master=$SPAWNED
    wait_until request page_of_even.php
    start_daemon --callgraph --pid "$master"
    wait_until is_followed "$master"
    for _ in {1..35}; do
        request page_of_even.php
        request page_of__odd.php
    done
    stop_daemon
    kill "$master"
    wait "$master"
    fold_session
    assert_known_stacks even odd
    assert_callers ';even;burn' ';\{main\};page_of_even;even;burn'
    assert_callers ';odd;burn' ';\{main\};page_of__odd;odd;burn'
    assert_callers ';burn' ';_start;.*;php_execute_script;.*\{main\}' 80
    assert_equal "$(report_json -g --inclusive | jq -r '.rows[] | select(.symbol | startswith("page_of")) | "\(.symbol) \(.file)"' | sort)" \
        "$(printf '%s\n' "page_of__odd $PWD/page_of__odd.php" "page_of_even $PWD/page_of_even.php" | sort)"
}

@test "the workers of a running php-fpm never get the names of an earlier request" {
    check_fpm
}

@test "so it is with opcache" {
    check_fpm -dzend_extension=opcache -dopcache.file_update_protection=0
}
