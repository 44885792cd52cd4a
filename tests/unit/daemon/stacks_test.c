/*
 * From samples to frames in the collector, with the test in the loader's place, so that it decides
 * when a table arrives. The samples are x86-64's.
 */
#include "tests/unit/unit.h"

#include <linux/perf_event.h>

#include "daemon/sample/stacks.h"
#include "libimage/unwind/registers.h"
#include "libimage/unwind/table.h"
#include "libutil/clock.h"

/* Each image has functions with frames of two words, and from ROOT on the outermost one. */
enum {
    PROGRAM = 0x10000,
    LIBRARY = 0x20000,
    GENERATED = 0x30000,
    ROOT = 0x800,
    SIZE = 0x1000
};
enum {
    STACK = 0x7000000,
    DEPTH = 8
};
#define KERNEL UINT64_C(0xffffffff81000000)

struct world {
    uint64_t now;
    struct op_ranges ranges;
    struct op_process process;
    struct op_task task;
    struct op_file file;
    struct op_image images[3];
    struct op_mapping mappings[3];
    struct op_stacks *stacks;

    op_unwind_receiver *receive; /* set while an order is open */
    void *order;
    unsigned orders, counted;
    struct op_walked_sample last;
    char last_command[OP_COMMAND_SIZE];
    size_t frame_count, kernel_frame_count; /* without a marker */
    bool finds_range;                       /* when it was counted, in the generated code */
    uint64_t frames[DEPTH];
};

/* The linker sends this call here. */
__typeof__(op_loader_order_unwind) __wrap_op_loader_order_unwind;

int __wrap_op_loader_order_unwind(struct op_loader *loader, struct op_file *file,
                                  op_unwind_receiver *receive, void *context)
{
    (void)file;
    struct world *world = (struct world *)loader;
    assert_true(!world->receive);
    world->receive = receive;
    world->order = context;
    world->orders++;
    return 0;
}

static void count_sample(void *context, const struct op_walked_sample *sample)
{
    struct world *world = context;
    assert_int_equal(sample->frames[sample->frame_count - 1].kind == OP_KIND_MARKER,
                     sample->truncated);
    world->frame_count = sample->frame_count - sample->truncated;
    assert_true(world->frame_count <= DEPTH);
    world->kernel_frame_count = 0;
    for (size_t i = 0; i < world->frame_count; i++) {
        const struct op_sample_frame *frame = &sample->frames[i];
        world->frames[i] = frame->address;
        world->kernel_frame_count += frame->in_kernel;
        if (frame->mapping)
            assert_int_equal(frame->kind == OP_KIND_GENERATED, frame->mapping->start == GENERATED);
    }
    world->finds_range = op_sample_find_range(sample, &world->ranges, GENERATED + 5, false,
                                              &(struct op_range_entry){0});
    world->last = *sample;
    memcpy(world->last_command, sample->command ?: sample->task->command, OP_COMMAND_SIZE);
    world->counted++;
}

static int create_world(void **state)
{
    struct world *world = *state = calloc(1, sizeof *world);
    assert_non_null(world);
    world->now = OP_SECOND;
    world->task = (struct op_task){.shared.references = 1, .process = &world->process};
    world->file.references = 1;
    op_range_usage_init(&world->ranges.usage, 1 << 20);
    for (size_t i = 0; i < OP_COUNT_OF(world->images); i++) {
        uint64_t start = PROGRAM * (i + 1);
        world->images[i] = start == GENERATED
                               ? (struct op_image){.type = OP_IMAGE_ANON}
                               : (struct op_image){.type = OP_IMAGE_FILE, .file = &world->file};
        world->mappings[i] =
            (struct op_mapping){.shared.references = 1, .image = &world->images[i], .start = start};
        op_range_map_put(&world->process.space.mappings, start, start + SIZE, &world->mappings[i]);
    }
    world->stacks =
        op_stacks_create(&(struct op_stacks_options){.ranges = &world->ranges,
                                                     .loader = (struct op_loader *)world,
                                                     .root = -1,
                                                     .live = true,
                                                     .max_depth = DEPTH,
                                                     .count = count_sample,
                                                     .context = world});
    return world->stacks ? 0 : -1;
}

static int destroy_world(void **state)
{
    struct world *world = *state;
    op_stacks_release(world->stacks);
    op_space_free(&world->process.space);
    for (size_t i = 0; i < OP_COUNT_OF(world->images); i++) {
        assert_int_equal(world->mappings[i].shared.references, 1);
        op_shared_release(world->images[i].unwind);
    }
    if (world->receive)
        world->receive(world->order, -EPIPE, NULL, 0);
    op_stacks_destroy(world->stacks);
    assert_int_equal(world->task.shared.references, 1);
    assert_int_equal(world->file.references, 1);
    op_ranges_free(&world->ranges);
    free(world);
    return 0;
}

static void pass(struct world *world, uint64_t time)
{
    op_stacks_poll(world->stacks, world->now += time);
}

static struct op_buffer make_table(int32_t frame_size)
{
    struct op_unwind_builder builder = {.machine = &op_unwind_x86_64};
    struct op_unwind_rule rule =
        op_unwind_bare_frame(builder.machine, frame_size,
                             (struct op_unwind_place){-8, OP_UNWIND_SAVED, OP_UNWIND_CFA, 0});
    op_unwind_builder_add(&builder, 0, ROOT, &rule);
    op_unwind_builder_add(&builder, ROOT, SIZE, &(struct op_unwind_rule){.kind = OP_UNWIND_ROOT});
    struct op_buffer table = {0};
    assert_int_equal(op_unwind_builder_finish(&builder, &table), 0);
    return table;
}

static void answer(struct world *world, int status)
{
    struct op_buffer table = make_table(16);
    assert_true(world->receive);
    world->receive(world->order, status, table.data, status ? 0 : table.size);
    world->receive = NULL;
    op_buffer_free(&table);
    pass(world, 0);
}

static void take(struct world *world, const struct op_sample *sample)
{
    struct op_sample_frame frame = {.address = sample->ip, .in_kernel = sample->in_kernel};
    struct op_walked_sample leaf = {.task = &world->task,
                                    .space = &world->process.space,
                                    .time = world->now,
                                    .frames = &frame,
                                    .frame_count = 1};
    op_stacks_add(world->stacks, &leaf, sample, world->now);
}

#define WORDS(...) (const uint64_t[]){__VA_ARGS__}, OP_COUNT_OF(((const uint64_t[]){__VA_ARGS__}))

/* Lays out a frame of two words for each of `frames`, leaf first. */
static void take_stack(struct world *world, const uint64_t *frames, size_t count)
{
    if (op_unwind_machine_of_sample(PERF_SAMPLE_REGS_ABI_64) != &op_unwind_x86_64)
        skip(); /* another host reads the registers in another way */
    uint64_t stack[1024] = {0}, registers[17] = {[7] = STACK, [8] = frames[0]};
    for (size_t i = 1; i < count; i++)
        stack[2 * i - 1] = frames[i] + 1;
    take(world, &(struct op_sample){.ip = frames[0],
                                    .register_abi = PERF_SAMPLE_REGS_ABI_64,
                                    .register_mask = OP_UNWIND_REGISTER_MASK,
                                    .registers = registers,
                                    .stack = (const uint8_t *)stack,
                                    .stack_size = sizeof stack});
}

static void take_chain(struct world *world, const uint64_t *chain, size_t length)
{
    take(world, &(struct op_sample){.ip = chain[1],
                                    .in_kernel = chain[0] == (uint64_t)PERF_CONTEXT_KERNEL,
                                    .chain = chain,
                                    .chain_length = length});
}

enum {
    WHOLE = OP_COUNTER_COUNT
};

static void assert_last(const struct world *world, int cause, const uint64_t *frames, size_t count)
{
    assert_int_equal(world->last.truncated ? (int)world->last.cause : WHOLE, cause);
    assert_int_equal(world->frame_count, count);
    assert_memory_equal(world->frames, frames, count * sizeof *frames);
}

static void name_code(struct world *world, uint64_t start, const char *name, struct op_bytes unwind)
{
    struct op_range_draft draft = {.extent = {start, 11}, .label.name = name};
    assert_int_equal(op_details_keep(&(struct op_range_details){.unwind = unwind}, &draft.details),
                     0);
    struct op_live_range *range = op_live_range_create(&world->ranges.usage, &draft);
    op_shared_release(draft.details);
    assert_non_null(range);
    op_range_map_put(&world->process.space.ranges.map, start, start + 11, range);
    op_shared_release(range);
}

static void load_program(struct world *world)
{
    take_stack(world, WORDS(PROGRAM + ROOT));
    answer(world, 0);
    world->counted = 0;
}

static void a_sample_waits_for_each_table_with_the_mappings_of_its_time(void **state)
{
    struct world *world = *state;
    take_stack(world, WORDS(LIBRARY + 1, PROGRAM + 2, PROGRAM + ROOT));
    op_range_map_put(&world->process.space.mappings, LIBRARY, LIBRARY + SIZE, NULL);
    answer(world, 0);
    assert_int_equal(world->counted, 0);
    answer(world, 0);
    assert_last(world, WHOLE, WORDS(LIBRARY + 1, PROGRAM + 2, PROGRAM + ROOT));

    take_stack(world, WORDS(PROGRAM + 3, PROGRAM + ROOT));
    assert_int_equal(world->counted, 2);
    assert_int_equal(world->orders, 2);
}

static void a_sample_that_waits_keeps_the_name_that_its_thread_had(void **state)
{
    struct world *world = *state;
    strcpy(world->task.command, "before");
    take_stack(world, WORDS(PROGRAM + 1, PROGRAM + ROOT));
    strcpy(world->task.command, "after");
    answer(world, 0);
    assert_string_equal(world->last_command, "before");
}

static void a_table_that_never_comes_loses_no_sample(void **state)
{
    struct world *world = *state;
    enum {
        SAMPLES = 6000
    };
    for (int i = 0; i < SAMPLES; i++)
        take_stack(world, WORDS(PROGRAM + 1, PROGRAM + ROOT));
    assert_in_range(world->counted, 1, SAMPLES / 2); /* those for which there was no room */
    pass(world, 11 * OP_SECOND);
    assert_int_equal(world->counted, SAMPLES);
    assert_last(world, OP_COUNTER_CUT_NO_TABLE, WORDS(PROGRAM + 1));

    take_stack(world, WORDS(PROGRAM + 1, PROGRAM + ROOT));
    op_stacks_flush(world->stacks, world->now, false);
    assert_int_equal(world->counted, SAMPLES + 1);
    assert_int_equal(world->orders, 1);
    take_stack(world, WORDS(PROGRAM + 1, PROGRAM + ROOT)); /* still parked at the end */
}

static void a_failed_order_is_repeated_but_not_waited_for(void **state)
{
    struct world *world = *state;
    take_stack(world, WORDS(PROGRAM + 1, PROGRAM + ROOT));
    answer(world, -ENOENT);
    take_stack(world, WORDS(PROGRAM + 1, PROGRAM + ROOT));
    assert_int_equal(world->orders, 1);
    pass(world, 2 * OP_SECOND);
    take_stack(world, WORDS(PROGRAM + 1, PROGRAM + ROOT));
    assert_int_equal(world->counted, 3);
    assert_last(world, OP_COUNTER_CUT_NO_TABLE, WORDS(PROGRAM + 1));
    answer(world, 0);
    take_stack(world, WORDS(PROGRAM + 1, PROGRAM + ROOT));
    assert_last(world, WHOLE, WORDS(PROGRAM + 1, PROGRAM + ROOT));
}

static void a_table_goes_when_it_is_idle_or_its_file_is_rewritten(void **state)
{
    struct world *world = *state;
    load_program(world);
    for (int round = 0; round < 5; round++) {
        pass(world, 1800 * OP_SECOND);
        take_stack(world, WORDS(PROGRAM + ROOT));
    }
    assert_int_equal(world->orders, 1);
    pass(world, 3700 * OP_SECOND);
    load_program(world);
    world->file.version++;
    load_program(world);
    assert_int_equal(world->orders, 3);
}

static void a_walk_stops_at_what_is_no_code_and_at_the_depth_limit(void **state)
{
    struct world *world = *state;
    load_program(world);
    const uint64_t p = PROGRAM + 1;
    take_stack(world, WORDS(p, p, 12345, PROGRAM + ROOT));
    assert_last(world, OP_COUNTER_CUT_BAD_FRAME, WORDS(p, p));
    take_stack(world, WORDS(p, p, p, p, p, p, p, PROGRAM + ROOT));
    assert_last(world, WHOLE, WORDS(p, p, p, p, p, p, p, PROGRAM + ROOT));
    take_stack(world, WORDS(p, p, p, p, p, p, p, p, PROGRAM + ROOT));
    assert_last(world, OP_COUNTER_CUT_DEPTH, WORDS(p, p, p, p, p, p, p, p));
}

static void generated_code_is_given_a_moment_to_be_described(void **state)
{
    struct world *world = *state;
    load_program(world);
    take_stack(world, WORDS(PROGRAM + 1, GENERATED + 5, PROGRAM + ROOT));
    pass(world, OP_SECOND);
    assert_last(world, OP_COUNTER_CUT_NO_RULE, WORDS(PROGRAM + 1, GENERATED + 5));
    assert_false(world->finds_range);

    take_stack(world, WORDS(PROGRAM + 1, GENERATED + 5, PROGRAM + ROOT));
    assert_int_equal(world->process.parked_samples, 1);
    struct op_buffer table = make_table(16);
    name_code(world, GENERATED, "late", (struct op_bytes){table.data, table.size});
    op_buffer_free(&table);
    pass(world, OP_SECOND);
    assert_last(world, WHOLE, WORDS(PROGRAM + 1, GENERATED + 5, PROGRAM + ROOT));
    assert_true(world->finds_range);
    assert_int_equal(world->process.parked_samples, 0);
}

static void one_python_trampoline_explains_its_neighbours(void **state)
{
    struct world *world = *state;
    load_program(world);
    name_code(world, GENERATED, "py::first:app.py", (struct op_bytes){0});
    take_stack(world, WORDS(PROGRAM + 1, GENERATED + 5, GENERATED + 16, PROGRAM + ROOT));
    assert_last(world, WHOLE, WORDS(PROGRAM + 1, GENERATED + 5, GENERATED + 16, PROGRAM + ROOT));
}

static void chains_end_in_a_mark_where_they_cannot_be_whole(void **state)
{
    struct world *world = *state;
    const uint64_t kernel = PERF_CONTEXT_KERNEL, user = PERF_CONTEXT_USER;
    take_chain(world, WORDS(kernel, KERNEL, KERNEL + 9, user, LIBRARY, PROGRAM + SIZE));
    assert_last(world, WHOLE, WORDS(KERNEL, KERNEL + 8, LIBRARY, PROGRAM + SIZE - 1));
    assert_int_equal(world->kernel_frame_count, 2);
    take_chain(world, WORDS(kernel, KERNEL, KERNEL + 9));
    assert_last(world, WHOLE, WORDS(KERNEL, KERNEL + 8));
    take_chain(world, WORDS(user, LIBRARY, PROGRAM + 9, 12345, PROGRAM + 9));
    assert_last(world, OP_COUNTER_CUT_BAD_FRAME, WORDS(LIBRARY, PROGRAM + 8));
    take_chain(world, WORDS(user, LIBRARY));
    assert_last(world, OP_COUNTER_CUT_NO_RULE, WORDS(LIBRARY));
    assert_int_equal(world->orders, 0);
}

#define WORLD_TEST(test) cmocka_unit_test_setup_teardown(test, create_world, destroy_world)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WORLD_TEST(a_sample_waits_for_each_table_with_the_mappings_of_its_time),
        WORLD_TEST(a_table_that_never_comes_loses_no_sample),
        WORLD_TEST(a_sample_that_waits_keeps_the_name_that_its_thread_had),
        WORLD_TEST(a_failed_order_is_repeated_but_not_waited_for),
        WORLD_TEST(a_table_goes_when_it_is_idle_or_its_file_is_rewritten),
        WORLD_TEST(a_walk_stops_at_what_is_no_code_and_at_the_depth_limit),
        WORLD_TEST(generated_code_is_given_a_moment_to_be_described),
        WORLD_TEST(one_python_trampoline_explains_its_neighbours),
        WORLD_TEST(chains_end_in_a_mark_where_they_cannot_be_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
