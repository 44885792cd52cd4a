# What the tests of PHP's frames share.

KNOWN=$WORKLOADS/php/known.php

# assert_known_stacks FUNCTION...: the stacks in $FOLDED are those of known.php.
assert_known_stacks() {
    assert_true_chains "$WORKLOADS/php/known.chains" '' "$@"
}

# check_offsets PHP INCLUDE_FOLDER: the inspector's offsets are those of the build's own headers.
check_offsets() {
    {
        echo '#include "php.h"'
        echo '#include "zend_generators.h"'
        echo '#define VALUE_OF(expression, value) _Static_assert((expression) == value, #expression);'
        echo '#define FIELD(type, name, offset) VALUE_OF(offsetof(type, name), offset)'
        "$OP_BUILD/tests/workloads/runtimes/print_offsets" "$1"
    } >offsets.c
    cc -w -fsyntax-only -D_GNU_SOURCE -I"$2"{,/main,/Zend,/TSRM} offsets.c
}

# check_php PHP [FLAG...]: every kind of call gives the true stack, with its native frames in between.
check_php() {
    # The first scenario may be over before the process is followed, so it comes again.
    local scenarios=shares,shares,through_c,generators,methods,deep,in_kernel,patterns,shares fibers=()
    if "$1" -n -r 'exit((int) !class_exists("Fiber"));'; then
        scenarios+=,fibers fibers=(in_fiber)
    fi
    profile_stacks -g "$1" -n "${@:2}" "$KNOWN" $scenarios 0.1
    assert_known_stacks heavy weigh inner_generator Größe::计算 descend random_bytes preg_match_all "${fibers[@]}"
    assert_callers ';weigh;burn' ';_start;.*;through_c;array_map;.+;sort_row;usort;.+;weigh;burn' 95
    assert_callers ';inner_generator;burn' ';_start;.*;generators;.+;outer_generator;middle_generator;inner_generator;burn' 95
    assert_callers ';in_kernel;.*do_syscall_64' ';_start;.*;in_kernel;random_bytes;.+;do_syscall_64' 90
    assert_equal "$(grep -E ';descend;burn' "$FOLDED" | head -1 | grep -o descend | wc -l)" 100
    # Neither the interpreter's loop nor compiled code is left as a frame of its own.
    assert_between "$(share ';burn' 'execute_ex|anon')" 0 2 "the share with a bare loop"
    assert_equal "$(report_json -g | jq -r '.rows[] | select(.symbol == "burn") | "\(.image) \(.kind) \(.file)"')" \
        "[php] interpreted $KNOWN"
}

# check_php_jit PHP [FLAG...]: so it does with both of opcache's compilers.
check_php_jit() {
    local flags=("${@:2}" -dopcache.{enable_cli=1,jit_buffer_size=16M,file_update_protection=0}) mode
    for mode in tracing function; do
        check_php "$1" "${flags[@]}" -dopcache.jit=$mode
        fold_session --frames=native
        assert_between "$(share ';execute_ex' ';_start;.*;execute_ex;[^;]*anon')" 20 100 "the share of compiled code"
    done
}
