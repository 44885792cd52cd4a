#!/usr/bin/env bats
# Each version of Ruby that can be followed, and one that cannot.
#
# packages: python3 gcc libc6-dev binutils
# conda: ruby31 ruby=3.1
# conda: ruby32 ruby=3.2
# conda: ruby33 ruby=3.3
# conda: ruby34 ruby=3.4
# conda: ruby40 ruby=4.0

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/stacks
load ../e2e/lib/runtimes
load ../workloads/ruby/common

setup() {
    need_bpf
    cd "$BATS_TEST_TMPDIR" || return
}

use() {
    PREFIX=$OP_TOOLS/ruby${1/./}
    RUBY=$PREFIX/bin/ruby LIBRARY=$PREFIX/lib/libruby.so.$1
    need_command "$RUBY"
}

# These builds have no debug information for their C code, but they keep their layouts for a JIT.
check_offsets() {
    local header=("$PREFIX"/include/*/*/rb_mjit_min_header-*.h)
    strip -o stripped.so "$LIBRARY"
    "$OP_BUILD/tests/workloads/runtimes/print_offsets" stripped.so >offsets
    assert_equal "$(sed -n 's|^// ||p' offsets | sort)" \
        "$(nm "$LIBRARY" | awk '$3 == "vm_exec_core" || $3 == "rb_vm_exec" { print $1, $3 }' | sort)"
    if [ -f "${header[0]}" ]; then
        cc -w -fsyntax-only -include "${header[0]}" -x c offsets \
            -D'VALUE_OF(expression, value)=_Static_assert((expression) == value, #expression);' \
            -D'FIELD(type, name, offset)=VALUE_OF(__builtin_offsetof(type, name), offset)'
    else
        "$RUBY" --rjit "$WORKLOADS/ruby/check_offsets.rb" <offsets
    fi
}

check_version() {
    use "$1"
    check_offsets
    check_ruby "$RUBY"
    assert_loop_lines "$KNOWN" burn,Object#burn
}

assert_class_names() {
    assert_callers 'in_block;' ';Größe\.build;Counting#计算;Array#each;.*block \(2 levels\) in Counting#计算;Object#in_block;'
}

@test "3.1" { check_version 3.1; }
@test "3.2" { check_version 3.2; }

@test "3.3" {
    check_version 3.3
    assert_class_names
}

@test "3.4" {
    check_version 3.4
    assert_class_names
}

@test "3.3 with YJIT" {
    use 3.3
    check_yjit "$RUBY"
}

@test "3.4 with YJIT" {
    use 3.4
    check_yjit "$RUBY"
}

@test "threads that share native threads each have their own frames" {
    use 3.4
    RUBY_MN_THREADS=1 profile_stacks -g "$RUBY" --disable-gems "$KNOWN" shares,threads 0.4
    assert_known_stacks in_first_thread in_second_thread
}

@test "4.0 gets native frames, and a notice that names it" {
    use 4.0
    profile_stacks -g "$RUBY" --disable-gems "$KNOWN" shares 0.3
    assert_callers ';vm_exec_core' ';_start;' 80
    assert_lacks "$(cat "$FOLDED")" burn
    grep -E 'Ruby 4\.0\.[0-9]+ is not followed.*from 3\.1 to 3\.4' "$NOTICES"
}
