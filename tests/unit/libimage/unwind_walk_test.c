/* Single steps over made-up stacks. tests/e2e/unwind.bats replays real ones. */
#include "tests/unit/unit.h"

#include "libimage/unwind/walk.h"
#include "libutil/array.h"

enum {
    RBP = 6,
    RSP = 7,
    R9 = 9,
    R10 = 10,
    ARM_LR = 30
};
enum {
    WORDS = 64,
    STACK = 0x7000000,
    PC = 0x401000
};

#define SLOT(index) (STACK + 8 * (uint64_t)(index))
#define PLACE(how, base, offset) ((struct op_unwind_place){offset, OP_UNWIND_##how, base, 0})

static const struct op_unwind_rule no_rule;

static struct op_unwind_walk begin_on(const struct op_unwind_machine *machine,
                                      const uint64_t stack[WORDS], uint64_t frame_pointer)
{
    uint64_t values[33] = {0};
    values[machine->perf_pc] = PC;
    values[machine->perf_registers[machine->stack_pointer]] = STACK;
    values[machine->perf_registers[machine->anchors[0]]] = frame_pointer;
    struct op_unwind_walk walk;
    assert_true(op_unwind_begin(&walk, machine, 0x1ffffffff, values, stack, WORDS * 8));
    return walk;
}

static struct op_unwind_walk begin(const uint64_t stack[WORDS], uint64_t frame_pointer)
{
    return begin_on(&op_unwind_x86_64, stack, frame_pointer);
}

static struct op_unwind_rule frame_of(int32_t size)
{
    return op_unwind_bare_frame(&op_unwind_x86_64, size, PLACE(SAVED, OP_UNWIND_CFA, -8));
}

static enum op_unwind_outcome step(struct op_unwind_walk *walk, struct op_unwind_rule rule)
{
    return op_unwind_step(walk, &rule);
}

#define assert_steps_to(walk, rule, address)                                                       \
    do {                                                                                           \
        assert_int_equal(step(walk, rule), OP_UNWIND_STEPPED);                                     \
        assert_int_equal(op_unwind_address(walk), address);                                        \
    } while (0)

static void callers_are_looked_up_inside_their_call(void **state)
{
    (void)state;
    const uint64_t stack[WORDS] = {[1] = 0x5000, [5] = 0x6000};
    struct op_unwind_walk walk = begin(stack, 0);
    assert_int_equal(op_unwind_address(&walk), PC);
    assert_steps_to(&walk, frame_of(16), 0x4fff);
    assert_steps_to(&walk, frame_of(32), 0x5fff);
    assert_int_equal(step(&walk, (struct op_unwind_rule){.kind = OP_UNWIND_ROOT}),
                     OP_UNWIND_COMPLETE);
}

static void each_way_to_stop_has_its_cause(void **state)
{
    (void)state;
    const uint64_t stack[WORDS] = {0x5000};
    struct op_unwind_walk walk = begin(stack, 42);
    assert_int_equal(step(&walk, frame_of(WORDS * 8 + 1)), OP_UNWIND_OUT_OF_STACK);
    assert_int_equal(step(&walk, frame_of(-8)), OP_UNWIND_BAD_FRAME);
    assert_int_equal(step(&walk, no_rule), OP_UNWIND_STUCK);
    assert_steps_to(&walk, frame_of(8), 0x4fff);
    assert_int_equal(step(&walk, frame_of(0)), OP_UNWIND_BAD_FRAME);

    struct op_unwind_rule in_scratch_register = frame_of(8);
    in_scratch_register.cfa.base = R10;
    assert_int_equal(step(&walk, in_scratch_register), OP_UNWIND_STUCK);

    const uint64_t only_pc = PC;
    assert_false(op_unwind_begin(&walk, &op_unwind_x86_64, 1 << 8, &only_pc, stack, 8));
}

static void frame_pointers_carry_a_walk_over_code_without_rules(void **state)
{
    (void)state;
    const uint64_t stack[WORDS] = {[2] = SLOT(10), 0x5000, [5] = 0x6000, [10] = 0, 0x7000};
    struct op_unwind_walk walk = begin(stack, SLOT(2));
    assert_int_equal(step(&walk, (struct op_unwind_rule){.kind = OP_UNWIND_OPAQUE}),
                     OP_UNWIND_STUCK);
    assert_steps_to(&walk, no_rule, 0x4fff);
    assert_steps_to(&walk, frame_of(16), 0x5fff);
    assert_steps_to(&walk, no_rule, 0x6fff);
    assert_int_equal(step(&walk, no_rule), OP_UNWIND_COMPLETE);
}

static void a_number_is_not_taken_for_a_frame_pointer(void **state)
{
    (void)state;
    const uint64_t stack[WORDS] = {[2] = SLOT(2), 0x5000};
    const uint64_t numbers[] = {0, SLOT(2) + 1, SLOT(-2), SLOT(1 << 24), SLOT(20), UINT64_MAX - 7};
    for (size_t i = 0; i < OP_COUNT_OF(numbers); i++) {
        struct op_unwind_walk walk = begin(stack, numbers[i]);
        assert_int_equal(step(&walk, no_rule), OP_UNWIND_STUCK);
    }
    struct op_unwind_walk circular = begin(stack, SLOT(2));
    assert_steps_to(&circular, no_rule, 0x4fff);
    assert_int_equal(step(&circular, no_rule), OP_UNWIND_STUCK);
}

static void the_kernels_chain_goes_on_where_the_copy_ends(void **state)
{
    (void)state;
    const uint64_t stack[WORDS] = {[2] = SLOT(WORDS + 9), 0x5000};
    const uint64_t chain[] = {0x5000, 0x6000, 0x7000, 0x8000}, other[] = {0x5001, 0x6000};
    struct op_unwind_rule framed = frame_of(16);
    framed.cfa.base = RBP;
    framed.anchors[0] = PLACE(SAVED, OP_UNWIND_CFA, -16);

    struct op_unwind_walk walk = begin(stack, SLOT(2));
    walk.chain = chain;
    walk.chain_length = OP_COUNT_OF(chain);
    assert_steps_to(&walk, framed, 0x4fff);
    struct op_unwind_walk mismatched = walk;
    assert_steps_to(&walk, framed, 0x5fff);
    assert_steps_to(&walk, no_rule, 0x6fff);
    /* The kernel went on, but this function has no frame pointer to follow. */
    assert_int_equal(step(&walk, frame_of(16)), OP_UNWIND_OUT_OF_STACK);

    mismatched.chain = other;
    mismatched.chain_length = OP_COUNT_OF(other);
    assert_int_equal(step(&mismatched, framed), OP_UNWIND_OUT_OF_STACK);
}

static void an_indexed_frame_is_found_through_its_saved_pointer(void **state)
{
    (void)state;
    const uint64_t stack[WORDS] = {[4] = SLOT(20), [20] = 0x5000};
    struct op_unwind_walk walk = begin(stack, 0);
    walk.registers[R9] = 3;
    struct op_unwind_rule rule = frame_of(0);
    rule.cfa = (struct op_unwind_place){8, OP_UNWIND_INDEXED, RSP, R9};
    rule.cfa_addend = 8;
    assert_steps_to(&walk, rule, 0x4fff);
}

static void a_signal_frame_needs_no_rule(void **state)
{
    (void)state;
    uint64_t stack[WORDS] = {[0] = 7,         [7] = SLOT(51),  [20] = SLOT(48), [21] = 0x5000,
                             [23] = 0x2b0033, [28] = SLOT(40), [50] = 0x6000};
    struct op_unwind_rule realigning = frame_of(0);
    realigning.cfa.base = R10;
    struct op_unwind_walk walk = begin(stack, 0);
    assert_steps_to(&walk, no_rule, 0x5000);
    assert_steps_to(&walk, realigning, 0x5fff);

    /*
     * From an alternate stack, whether it lies above or below, the walk ends one frame later. It
     * blames the size of the copy only where a larger one would have held that frame.
     */
    const int64_t distances[] = {-4096, 4096, 1 << 20};
    for (size_t i = 0; i < OP_COUNT_OF(distances); i++) {
        stack[20] = SLOT(distances[i]);
        walk = begin(stack, 0);
        assert_steps_to(&walk, no_rule, 0x5000);
        assert_int_equal(step(&walk, frame_of(8)),
                         distances[i] == 4096 ? OP_UNWIND_OUT_OF_STACK : OP_UNWIND_OTHER_STACK);
    }
}

static void arm_returns_through_its_link_register(void **state)
{
    (void)state;
    const struct op_unwind_machine *arm = &op_unwind_aarch64;
    const uint64_t signature = UINT64_C(0x2a) << 48;
    const uint64_t stack[WORDS] = {SLOT(8), signature | 0x6000, [8] = SLOT(20),
                                   0x7000, [21] = 0x8000};
    struct op_unwind_rule leaf = op_unwind_bare_frame(arm, 0, PLACE(VALUE, ARM_LR, 0));
    struct op_unwind_rule framed = op_unwind_bare_frame(arm, 32, PLACE(SAVED, OP_UNWIND_CFA, -24));
    framed.anchors[0] = PLACE(SAVED, OP_UNWIND_CFA, -32);

    struct op_unwind_walk walk = begin_on(arm, stack, SLOT(0));
    walk.code_mask = UINT64_MAX >> 16;
    walk.registers[ARM_LR] = 0x5000;
    assert_steps_to(&walk, leaf, 0x4fff);
    assert_int_equal(step(&walk, leaf), OP_UNWIND_BAD_FRAME);
    assert_steps_to(&walk, framed, 0x5fff);
    assert_steps_to(&walk, no_rule, 0x6fff);
    assert_steps_to(&walk, framed, 0x7fff);
}

/* The kernel strips the signatures from its chain, but they are still there in the copy. */
static void a_signed_stack_joins_the_kernels_chain_at_any_address_size(void **state)
{
    (void)state;
    static const unsigned sizes[] = {39, 48, 52};
    for (size_t i = 0; i < OP_COUNT_OF(sizes); i++) {
        const uint64_t mask = (UINT64_C(1) << sizes[i]) - 1, code = mask - 0xffff;
        const uint64_t signature = UINT64_C(5) << sizes[i];
        const uint64_t stack[WORDS] = {SLOT(WORDS + 2), signature | code};
        const uint64_t chain[] = {code, code + 0x100, signature | (code + 0x200)};
        struct op_unwind_walk walk = begin_on(&op_unwind_aarch64, stack, SLOT(0));
        assert_int_equal((uintptr_t)&walk & walk.code_mask, (uintptr_t)&walk);
        walk.code_mask = mask;
        walk.chain = chain;
        walk.chain_length = OP_COUNT_OF(chain);
        assert_steps_to(&walk, no_rule, code - 1);
        assert_steps_to(&walk, no_rule, code + 0xff);
        assert_steps_to(&walk, no_rule, code + 0x1ff);
    }
}

/* gcc gives the frame by the stack pointer. The pair is a record only if x29 points at it. */
static void arm_joins_the_chain_at_a_saved_pair(void **state)
{
    (void)state;
    const struct op_unwind_machine *arm = &op_unwind_aarch64;
    const uint64_t stack[WORDS] = {0}, chain[] = {0x5000, 0x6000};
    struct op_unwind_rule rule =
        op_unwind_bare_frame(arm, 8 * (WORDS + 4), PLACE(SAVED, OP_UNWIND_CFA, -24));
    rule.anchors[0] = PLACE(SAVED, OP_UNWIND_CFA, -32);
    for (int is_record = 0; is_record < 2; is_record++) {
        struct op_unwind_walk walk = begin_on(arm, stack, SLOT(is_record ? WORDS : WORDS + 8));
        walk.chain = chain;
        walk.chain_length = OP_COUNT_OF(chain);
        assert_int_equal(step(&walk, rule), is_record ? OP_UNWIND_STEPPED : OP_UNWIND_OUT_OF_STACK);
        if (is_record)
            assert_steps_to(&walk, rule, 0x5fff);
    }
}

static struct op_unwind_place random_place(const struct op_unwind_machine *machine, uint64_t *seed)
{
    const uint8_t bases[] = {machine->stack_pointer, machine->anchors[0], OP_UNWIND_CFA,
                             test_random(seed) % OP_UNWIND_REGISTERS};
    int32_t offset = (int32_t)test_random(seed);
    return (struct op_unwind_place){.offset = offset % 16 ? offset % 5 * 8 : offset,
                                    .how = test_random(seed) % 4,
                                    .base = bases[test_random(seed) % 4],
                                    .index = test_random(seed) % OP_UNWIND_REGISTERS};
}

static void any_rules_over_any_stack_come_to_an_end(void **state)
{
    (void)state;
    const struct op_unwind_machine *machines[] = {&op_unwind_x86_64, &op_unwind_i386,
                                                  &op_unwind_aarch64};
    uint64_t seed = 4, longest = 0;
    for (unsigned round = 0; round < 6000; round++) {
        const struct op_unwind_machine *machine = machines[round % 3];
        uint64_t stack[WORDS], steps = 0;
        for (size_t i = 0; i < WORDS; i++)
            stack[i] = test_random(&seed) % 8 ? SLOT(test_random(&seed) % 70) : test_random(&seed);
        struct op_unwind_walk walk = begin_on(machine, stack, stack[0]);
        /* A rule that works is kept, as it would be if the walk went round in a circle. */
        for (unsigned attempt = 0; attempt < 100; attempt++) {
            struct op_unwind_rule rule = {
                .kind = test_random(&seed) % OP_UNWIND_KIND_COUNT,
                .cfa = random_place(machine, &seed),
                .return_address = random_place(machine, &seed),
                .anchors = {random_place(machine, &seed), random_place(machine, &seed)}};
            while (op_unwind_step(&walk, &rule) == OP_UNWIND_STEPPED)
                assert_true(++steps <= WORDS * 8);
        }
        longest = OP_MAX(longest, steps);
    }
    assert_true(longest > 20);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(callers_are_looked_up_inside_their_call),
        cmocka_unit_test(each_way_to_stop_has_its_cause),
        cmocka_unit_test(frame_pointers_carry_a_walk_over_code_without_rules),
        cmocka_unit_test(a_number_is_not_taken_for_a_frame_pointer),
        cmocka_unit_test(the_kernels_chain_goes_on_where_the_copy_ends),
        cmocka_unit_test(an_indexed_frame_is_found_through_its_saved_pointer),
        cmocka_unit_test(a_signal_frame_needs_no_rule),
        cmocka_unit_test(arm_returns_through_its_link_register),
        cmocka_unit_test(a_signed_stack_joins_the_kernels_chain_at_any_address_size),
        cmocka_unit_test(arm_joins_the_chain_at_a_saved_pair),
        cmocka_unit_test(any_rules_over_any_stack_come_to_an_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
