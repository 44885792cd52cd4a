#!/usr/bin/env bats
# Debian's Ruby, which is stripped.
#
# packages: ruby

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/stacks
load ../e2e/lib/runtimes
load ../workloads/ruby/common

RUBY=/usr/bin/ruby

setup() {
    need_bpf
    need_command $RUBY
    cd "$BATS_TEST_TMPDIR" || return
}

teardown() {
    end_spawned
}

@test "every kind of call gives the true stack and line" {
    check_ruby $RUBY
    assert_loop_lines "$KNOWN" burn,Object#burn
}

@test "the daemon gives a running script its shares" {
    spawn $RUBY --disable-gems "$KNOWN" shares 60
    local service=$SPAWNED
    start_daemon --callgraph --pid "$service"
    wait_until is_followed "$service"
    control --status | grep -E "^Followed: Ruby 3\.[0-9]+\.[0-9]+ in /usr/bin/ruby.* \(pid $service\)\$"
    wait_until has_samples burn 100
    control --reset
    wait_until has_samples burn 400
    fold_session
    assert_true_chains "$WORKLOADS/ruby/known.chains" . heavy light
    assert_between "$(share ';shares;' ';heavy;')" 62 88 "the share of heavy"
}

@test "a thread that has let go of the global lock keeps its frames" {
    profile_stacks -g $RUBY --disable-gems -rzlib -e '
        def squeeze(data) = Zlib.deflate(data)
        data = Random.bytes(1 << 20)
        Thread.new { loop { data.sum } }
        squeeze(data) while Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) < 0.2'
    assert_callers 'rb_nogvl;.*deflate' ';<main>;squeeze;deflate;.*rb_nogvl' 70
}

@test "methods keep their names while the collector moves objects" {
    profile_stacks -g $RUBY --disable-gems -e '
        Thread.new { loop { GC.verify_compaction_references(toward: :empty); sleep 0.02 } }
        load ARGV.shift' "$KNOWN" through_c,classes 0.4
    grep burn "$FOLDED" >burning
    FOLDED=burning assert_known_stacks weigh 计算
}
