# What the tests of Ruby's frames share.

KNOWN=$WORKLOADS/ruby/known.rb

# assert_known_stacks FUNCTION...: the stacks in $FOLDED are those of known.rb.
assert_known_stacks() {
    assert_true_chains "$WORKLOADS/ruby/known.chains" '' "$@"
}

# check_ruby RUBY [FLAG...]: every kind of call gives the true stack, with its native frames in between.
check_ruby() {
    # The first scenario may be over before the process is followed, so it comes again.
    local scenarios=shares,shares,through_c,fibers,classes,deep,in_kernel,threads,forks,churn,shares,ractors
    local class='([A-Za-z]+#)?'
    profile_stacks -g "$@" --disable-gems "$KNOWN" $scenarios 0.1
    assert_known_stacks heavy weigh in_fiber 计算 descend urandom in_first_thread in_second_thread \
        in_child even odd in_ractor
    assert_callers 'weigh;.*burn' \
        ";_start;.*through_c;.*;rb_yield.*;block in ${class}through_c;.*;rb_yield.*;block in ${class}sort_row;" 95
    assert_between "$(share 'in_(first_thread|fiber|ractor)' 'truncated')" 0 5 "the share of cut stacks"
    assert_callers 'in_kernel;.*do_syscall_64' ';_start;.*in_kernel;(Random\.)?urandom;.+;do_syscall_64' 90
    assert_equal "$(grep -E 'descend;.*burn' "$FOLDED" | head -1 | grep -o descend | wc -l)" 100
    # These methods were freed soon, and later ones took their addresses.
    assert_callers '[;#]odd;.*burn' "made_[0-9]*[13579]__odd;([^;]*;)*${class}odd;"
    assert_callers '[;#]even;.*burn' "made_[0-9]*[02468]_even;([^;]*;)*${class}even;"
    # Neither the interpreter's loop nor compiled code is left as a frame of its own.
    assert_between "$(share 'burn' 'vm_exec|anon')" 0 2 "the share with a bare loop"
    assert_equal "$(report_json -g | jq -r '.rows[] | select(.symbol | endswith("burn")) | "\(.image) \(.kind) \(.file)"')" \
        "[ruby] interpreted $(readlink -f "$KNOWN")"
}

# check_yjit RUBY [FLAG...]: so it does with compiled code.
check_yjit() {
    check_ruby "$@" --yjit --yjit-call-threshold=3
    fold_session --frames=native
    assert_between "$(share ';_start;' 'anon')" 20 100 "the share of compiled code"
}
