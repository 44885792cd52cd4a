#!/usr/bin/env bats
# The versions of PHP that conda-forge has, and one that cannot be followed.
#
# packages: python3 gcc libc6-dev
# conda: php74 php=7.4
# conda: php80 php=8.0
# conda: php81 php=8.1
# conda: php85 php=8.5

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/stacks
load ../e2e/lib/runtimes
load ../workloads/php/common

setup() {
    need_bpf
    cd "$BATS_TEST_TMPDIR" || return
}

use() {
    PHP=$OP_TOOLS/php$1/bin/php
    need_command "$PHP"
}

check_version() {
    use "$1"
    check_offsets "$PHP" "$OP_TOOLS/php$1/include/php"
    check_php "$PHP"
    assert_loop_lines "$KNOWN" burn
}

@test "8.0" { check_version 80; }
@test "8.1" { check_version 81; }
@test "8.5" { check_version 85; }

@test "8.0 with its compilers" {
    use 80
    check_php_jit "$PHP" -dzend_extension=opcache
}

@test "8.5 with its compilers" {
    use 85
    check_php_jit "$PHP"
}

@test "7.4 gets native frames, and a notice that names it" {
    use 74
    profile_stacks -g "$PHP" -n "$KNOWN" shares 0.3
    assert_callers ';execute_ex' ';_start;' 80
    assert_lacks "$(cat "$FOLDED")" burn
    grep -E 'PHP 7\.4\.[0-9]+ is not followed.*from 8\.0 to 8\.5' "$NOTICES"
}

# Neither Debian nor conda-forge has such a build, so this file has only the symbols of one.
@test "a thread-safe build is refused as such" {
    echo 'char header[] = "X-Powered-By: PHP/8.3.1"; long executor_globals_offset; void zend_execute(void) {}' >zts.c
    cc -shared -o zts.so zts.c
    run -1 "$OP_BUILD/tests/workloads/runtimes/print_offsets" zts.so
    assert_contains "$output" "thread-safe (ZTS)"
}
