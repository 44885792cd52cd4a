#!/usr/bin/env bats
# The build for arm64 runs the scenarios of ./init under two Debian kernels: one with pages of 4 KiB
# and addresses of 48 bits, and one with 16 KiB and 47. The reports are made here, by this machine's build.
# shellcheck disable=SC2317 # in_each_guest calls the checks

load ../e2e/lib/common
load ../e2e/lib/daemon
load ../e2e/lib/stacks
load ../e2e/lib/runtimes
load ../e2e/lib/probe
load ../vm/guests

OLD=linux-image-cloud-arm64
NEW=linux-image-6.12-arm64-16k
START='^[a-z]*;_start;[^;]*;[^;]*;main'
THREAD='^[a-z]*;libc[^;]*;libc[^;]*'

boot() {
    "$BATS_TEST_DIRNAME/boot" "$OP_BUILD/arm" "$1" "$2"
}

can_cross_build() {
    [ "$(uname -m)" = x86_64 ] && command -v apt-get >/dev/null && command -v qemu-system-aarch64 >/dev/null
}

setup_file() {
    can_cross_build || return 0
    "$BATS_TEST_DIRNAME/cross-build" "$OP_BUILD/arm" unit-tests 3>&-
    boot_guests
}

setup() {
    can_cross_build || skip "needs Debian on x86-64"
}

# assert_weights FILE RATE PERCENT: each event's weights add up to RATE for each second of the CPU time
# that the shell's `times` wrote. The emulated CPU has 1e9 cycles a second, and four to an instruction.
assert_weights() {
    local seconds excesses excess
    seconds=$(tr 'ms' '  ' <"$1" | awk '{ sum += $2 + $4 } END { print sum }')
    excesses=$(checked report_json | jq -e "100 * .events[].weight / ($seconds * $2) - 100")
    for excess in $excesses; do
        assert_between "$excess" "-$3" "$3" "the weights' excess in percent"
    done
}

percent_of() {
    report_json | jq --arg name "$1" '.rows[] | select(.symbol == $name).percent'
}

@test "the distribution's own kernel runs every scenario" {
    assert_booted $OLD
}

@test "Linux 6.12 with pages of 16 KiB runs every scenario" {
    assert_booted $NEW
}

@test "the daemon samples cycles, and add_mapping names two functions at one address in turn" {
    check() {
        assert_equal "$(report_json | jq -r '.events[].name')" cycles
        assert_between "$(share_of first comm:tiny-jit)" 66 78 "the first function's share"
        assert_between "$(share_of second comm:tiny-jit)" 20 28 "the second function's share"
        assert_between "$(share_where '.symbol | startswith("chacha")' comm:busy)" 50 100 "the kernel's share"
        assert_contains "$(cat model)" "Arm, implementer 0x"
    }
    in_each_guest pipe check
}

@test "a session gives the same report on both architectures" {
    check() {
        assert_between "$(jq '.rows | length' report.json)" 5 1000
        diff <(jq .rows report.json) <(report_json | jq .rows)
    }
    in_each_guest pipe check
}

@test "in frequency mode, the weights of cycles add up to the CPU time, and give the true shares" {
    check() {
        assert_weights used 1e9 5
        assert_between "$(percent_of spin)" 46 53 "the share of spin"
        for name in early_thread late_thread late_child; do
            assert_between "$(percent_of "$name")" 14 19 "the share of $name"
        done
        run -1 grep -E 'scaled estimates|samples stand for|throttled' output
        # The kernel starts each process at a period of one cycle, so these have many light samples.
        SESSION=brief assert_weights used_briefly 1e9 25
    }
    in_each_guest cycles check
}

@test "two counters at once each take a sample every COUNT events" {
    check() {
        local cycles instructions
        cycles=$(SESSION=counted samples_of spin event:cycles)
        instructions=$(SESSION=counted samples_of spin event:instructions)
        assert_between "$cycles" 180 400 "the samples of cycles"
        assert_between "$instructions" $((cycles * 95 / 100)) $((cycles * 105 / 100)) "those of instructions"
    }
    in_each_guest cycles check
}

@test "nine events that share six counters each have their full weight, and a notice says so" {
    check() {
        assert_equal "$(report_json | jq '.events | length')" 9
        assert_weights used 2.5e8 15
        assert_contains "$(cat output)" "scaled estimates"
    }
    in_each_guest multiplexed check
}

@test "stacks are whole without frame pointers, with signed return addresses, and with both" {
    check() {
        for program in unsigned signed framed; do
            SESSION=$PWD/$program fold_session
            assert_callers ';plain;.*leaf' "$START;plain;inner;leaf"
            assert_callers ';compare;leaf' "$START;sorting;qsort[^ ]*;compare;leaf"
            assert_callers ';handler;leaf' "$START;signalled;raise;[^;]*;__kernel_rt_sigreturn;handler;leaf"
            assert_callers ';worker;leaf' "$THREAD;worker;leaf"
            assert_callers ';coroutine;leaf' '^[a-z]*;libc[^;]*;coroutine;leaf'
            assert_callers ';vfs_read;__arch_clear_user' "$START;reading;read;el0t_64_sync;.*;vfs_read"
            assert_callers ';__kernel_clock_gettime' ';(clock|leaf|main;asking_time);clock_gettime;__kernel_clock'
            assert_callers ';wide;inner;leaf' "($START;deep_and_wide|$THREAD);wider;wide;inner;leaf"
            assert_between "$(share ';wide;inner;leaf' ';main;')" 30 70 "the first thread's share"
            assert_callers ';ret_from_fork' '^[a-z]*;clone;ret_from_fork'
            # A thread that is in exit() or execve() may have no stack left for the kernel to copy.
            sed -Ei '/;(__arm64_sys_exit|__arm64_sys_execve|do_exit)[; _]/d' "$FOLDED"
            assert_between "$(share . truncated)" 0 0.5 "the truncated share"
        done
    }
    in_each_guest stacks check
}

@test "the kernel's chain gives fp stacks, and goes on where a copy ends" {
    check() {
        SESSION=$PWD/chains fold_session
        assert_callers ';leaf ' "$START;plain;inner;leaf "
        assert_callers ';vfs_read;__arch_clear_user' "$START;reading;.*;vfs_read"
        SESSION=$PWD/short_copy fold_session
        assert_callers ';inner;leaf' "$START;wide;inner;leaf"
    }
    in_each_guest stacks check
}

@test "an ordinary user samples cycles, with stacks" {
    check() {
        assert_contains "$(cat output)" "user code only"
        assert_equal "$(report_json | jq -r '.events[].name')" cycles
        fold_session
        assert_callers ';leaf' "$START;(plain;inner|sorting;qsort[^ ]*;compare);leaf"
    }
    in_each_guest unprivileged check
}

@test "static probes are counted, and every kind of argument has its value" {
    check() {
        assert_types "$(values_in types.json)"
        assert_equal "$(jq -c '.args | del(.[2])' strings.json)" '["literal","local 7","counted",7,8]'
        assert_equal "$(jq '.probes[].hits' family.json no_bpf.json plugin.json | xargs)" "600 600 101"
    }
    in_each_guest probes check
}

@test "the hits of a static probe, a function and a tracepoint have their stacks" {
    check() {
        fold_session
        grep -xE "$START;loop 50" "$FOLDED"
        for event in 'uprobe:*' syscalls:sys_enter_getsid; do
            SESSION=$PWD/functions fold_session "event:$event"
            grep -xE "$START;often;ask;getsid 60" "$FOLDED"
        done
    }
    in_each_guest probes check
}

@test "CPython's frames are true, in threads and a child too, and lie between the native ones" {
    check() {
        fold_session
        assert_true_chains "$WORKLOADS/python/known.chains" '' \
            key inner_generator in_kernel in_first_thread in_second_thread in_child
        assert_callers ';key;.*burn' ';_start;.*;through_c;.+;reducer;.+;key;.*burn' 95
        assert_callers ';in_kernel;.*getrandom' ';_start;.*;in_kernel;.+;el0t_64_sync' 90
    }
    in_each_guest python check
}

@test "a CPU that comes online is sampled, and a thread that never left it has Python's frames" {
    check() {
        fold_session cpu:1 comm:python3
        assert_callers ';leaf' ';_start;.*;<module>;leaf' 95
    }
    in_each_guest second_cpu check
}

@test "blocked threads have whole stacks, and a kernel that is too old for BPF's waits is named" {
    check() {
        fold_session state:sleep
        grep -E "$THREAD;forward;take_both;pthread_mutex_lock" "$FOLDED"
        if [ "$KERNEL" = "$OLD" ]; then
            assert_contains "$(cat whole_system)" "need Linux 6.4"
        else
            grep -E "$THREAD;backward;(descend;){11}take_both;.*futex" "$FOLDED"
            grep -E ';<module>;take_twice;.*futex' "$FOLDED"
        fi
    }
    in_each_guest waits check
}

@test "a runtime without a walker for AArch64 says so, and so do the heap's event and optrace" {
    check() {
        local notice='PHP 8.* is not followed, so it has only native frames: only builds for x86-64'
        grep '^Not followed: PHP' listed
        grep "$notice" "$SESSION/samples/oprofiled.log"
        fold_session comm:php
        grep "$notice" "$NOTICES"
        grep -E '^php;_start;.*;execute_ex ' "$FOLDED"
        assert_equal "$(grep -c 'heap works only on x86-64' no_heap)" 2
        assert_contains "$(cat no_optrace)" "only on x86-64"
    }
    in_each_guest refusals check
}

# Those that need x86-64's registers or libraries skip themselves.
@test "the unit tests pass" {
    check() {
        grep '^not ok' tap | grep -v '# SKIP' && fail "$(grep -v '^ok' tap)"
        assert_between "$(grep -c '^ok' tap)" 100 10000 "the number that passed"
    }
    in_each_guest unit check
}
