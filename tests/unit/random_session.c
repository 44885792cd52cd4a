#include "tests/unit/random_session.h"

#include <stdio.h>

#include "libsession/write/encoder.h"
#include "libutil/clock.h"

enum {
    PROCESSES = 4,
    FIRST_PID = 100,
    FUNCTIONS = 12,
    SLOTS = 24, /* for generated functions */
    SIZE = 64,  /* of a function or a slot */
    SLICES = 12,
};

#define EPOCH UINT64_C(1700000000)
#define CODE UINT64_C(0x400000)
#define GENERATED UINT64_C(0x7f0000000000)
#define MODULES UINT64_C(0xffffffffc0000000)

struct writer {
    uint64_t seed;
    bool has_heap;
    struct op_encoder *encoder;
    uint32_t code[PROCESSES], threads[PROCESSES][2];
    uint32_t generated, modules, python, truncated;
};

static void must_succeed(int status)
{
    if (status)
        abort();
}

uint64_t random_below(uint64_t *seed, uint64_t bound)
{
    ++*seed;
    return op_hash_pair(*seed, *seed, 1) % bound;
}

static uint64_t monotonic(uint64_t second)
{
    return (second - EPOCH + 100) * OP_SECOND;
}

static struct op_process_key key_of(uint32_t process)
{
    return (struct op_process_key){FIRST_PID + process, OP_SECOND * (1 + process)};
}

/* `earliest` is the start of the boot. */
static struct op_range_op plan_operation(uint64_t *seed, const struct random_segment *segment,
                                         uint64_t earliest)
{
    static const char *const names[] = {
        "parse", "flush", "JS:*run a.js:1:1", "merge", "JS:~run a.js:1:1", "encode"};
    /* From its ninth byte on, this code is inlined from `helper`. */
    static const char lines[] = "\0\0\5a.java\0\0\10\0\7b.java\0helper\0\10\1\6a.java\0";
    uint64_t from = random_below(seed, 6) ? segment->start : earliest;
    struct op_range_op op = {
        .verb = random_below(seed, 6) ? OP_RANGE_ADD : OP_RANGE_REMOVE,
        .scope = random_below(seed, 3) ? OP_SCOPE_PROCESS : OP_SCOPE_GLOBAL + random_below(seed, 2),
        .pid = FIRST_PID + random_below(seed, PROCESSES),
        .time = monotonic(from) + random_below(seed, (segment->end - from) * OP_SECOND),
        .label = {.name = names[random_below(seed, OP_COUNT_OF(names))],
                  .image = OP_JIT_IMAGE,
                  .flags = random_below(seed, 3) ? 0 : OP_RANGE_EXACT}};
    op.start = op.scope == OP_SCOPE_KERNEL ? MODULES : random_below(seed, 12) ? GENERATED : CODE;
    op.start += SIZE * random_below(seed, SLOTS);
    op.end = op.start + SIZE * (1 + random_below(seed, 3));
    if (op.label.name == names[0])
        op.details.lines = (struct op_bytes){lines, sizeof lines};
    return op;
}

void random_session_plan(struct random_session *session, uint64_t seed)
{
    seed <<= 32;
    uint64_t time = EPOCH, booted = EPOCH;
    unsigned boot = 0;
    for (size_t i = 0; i < RANDOM_SEGMENTS; i++) {
        struct random_segment *segment = &session->segments[i];
        time += random_below(&seed, 3) ? 0 : random_below(&seed, 20000);
        if (!random_below(&seed, 8)) {
            boot++;
            booted = time;
        }
        *segment = (struct random_segment){random_below(&seed, UINT64_MAX), boot, .start = time};
        segment->end = time += SLICES * (1 + random_below(&seed, 60));
        segment->operation_count =
            random_below(&seed, 3) ? random_below(&seed, RANDOM_OPERATIONS) : 0;
        for (size_t j = 0; j < segment->operation_count; j++)
            segment->operations[j] = plan_operation(&seed, segment, booted);
    }
}

/* Two static functions of each program have the same name, and one function has none. */
static uint32_t define_program(struct writer *writer, const char *path, unsigned version)
{
    struct op_buffer *names = op_encoder_names(writer->encoder);
    uint32_t image = op_encoder_image(writer->encoder, OP_IMAGE_FILE, path);
    op_names_image(names, image, &(struct op_image_facts){.build_id = version ? "bb" : "aa"});
    for (unsigned i = 0; i < FUNCTIONS; i++) {
        char name[16];
        snprintf(name, sizeof name, "f%u", i % (FUNCTIONS - 1));
        uint64_t offset = (uint64_t)SIZE * (1 + i + version);
        op_names_symbol(
            names, image,
            &(struct op_symbol_def){offset, SIZE, offset, .name = i == 5 ? NULL : name});
    }
    return op_encoder_mapping(writer->encoder, image, CODE, CODE + 0x1000, 0);
}

static uint32_t define_memory(struct writer *writer, enum op_image_type type, const char *name,
                              uint64_t start)
{
    return op_encoder_mapping(writer->encoder, op_encoder_image(writer->encoder, type, name), start,
                              start + 0x1000, 0);
}

static void define_all(struct writer *writer, unsigned version)
{
    static const char *const apps[] = {"/nowhere/web", "/nowhere/db"};
    static const char *const cgroups[] = {"/web", "/db", "/"};
    struct op_encoder *encoder = writer->encoder;
    uint32_t programs[] = {define_program(writer, apps[0], version),
                           define_program(writer, apps[1], 0)};
    for (uint32_t i = 0; i < PROCESSES; i++) {
        struct op_process_def def = {key_of(i), apps[i % 2], {key_of(0)}, i == 2};
        uint32_t process = op_encoder_process(encoder, &def);
        writer->code[i] = programs[i % 2];
        for (uint32_t j = 0; j < 2; j++)
            writer->threads[i][j] = op_encoder_thread(encoder, process, def.key.pid + 10 * j,
                                                      j ? "worker" : "main", cgroups[i % 3]);
    }
    struct op_buffer *names = op_encoder_names(encoder);
    op_names_container(names, cgroups[0], "web");
    op_names_container(names, cgroups[1], "db");
    if (!random_below(&writer->seed, 4))
        op_names_notice(names, FIRST_PID + random_below(&writer->seed, 2), "a recorder's notice");
    writer->generated = define_memory(writer, OP_IMAGE_ANON, "anon", GENERATED);
    writer->modules = define_memory(writer, OP_IMAGE_KERNEL_ANON, "anon", MODULES);
    writer->truncated = define_memory(writer, OP_IMAGE_TRUNCATED, "[truncated]", 0);
    uint32_t python = op_encoder_image(encoder, OP_IMAGE_RUNTIME_INTERPRETED, "[python]");
    writer->python = op_encoder_mapping(encoder, python, 0, op_function_address(3, 0), 0);
    op_names_function(names, python, 1, "main", "a.py", 1);
    op_names_function(names, python, 2, "main", "b.py", 9);
}

static uint32_t draw_stack(struct writer *writer, uint32_t process, bool *needs_time)
{
    uint64_t *seed = &writer->seed;
    bool is_new;
    uint32_t stack = random_below(seed, 10)
                         ? 0
                         : op_encoder_stack(writer->encoder, 0, writer->truncated, 0, &is_new);
    for (uint64_t depth = 1 + random_below(seed, 3); depth; depth--) {
        uint64_t kind = random_below(seed, 10), within = 16 * random_below(seed, 2);
        uint32_t mapping = writer->code[process] | (kind == 5 ? OP_MARK_INTERPRETER : 0);
        uint64_t address = CODE + SIZE * random_below(seed, FUNCTIONS + 2) + within;
        if (kind < 3) {
            mapping = kind ? writer->generated : writer->modules;
            address = (kind ? GENERATED : MODULES) + SIZE * random_below(seed, SLOTS) + within;
            *needs_time = true;
        } else if (kind < 5) {
            mapping = writer->python | (kind == 4 ? OP_MARK_INLINED : 0);
            address = op_function_address(1 + random_below(seed, 2), 10 + within);
        }
        stack = op_encoder_stack(writer->encoder, stack, mapping, address, &is_new);
    }
    return stack;
}

static void sample_slice(struct writer *writer, uint64_t start, uint64_t end)
{
    uint64_t *seed = &writer->seed;
    for (uint64_t count = random_below(seed, 16); count; count--) {
        uint32_t process = random_below(seed, PROCESSES);
        bool needs_time = false;
        struct op_encoder_sample sample = {.thread =
                                               writer->threads[process][random_below(seed, 2)],
                                           .cpu = random_below(seed, 3),
                                           .event = !random_below(seed, 4),
                                           .stack = draw_stack(writer, process, &needs_time),
                                           .count = 1 + random_below(seed, 3)};
        sample.time = needs_time ? start + random_below(seed, end - start) : 0;
        sample.weight = sample.event ? 1 + random_below(seed, OP_SECOND) : 0;
        sample.state = sample.event ? OP_STATE_SLEEP + random_below(seed, 3) : OP_STATE_RUNNING;
        if (sample.event && writer->has_heap)
            sample.state = OP_STATE_ALLOCATED;
        must_succeed(op_encoder_sample(writer->encoder, &sample));
    }
    if (!random_below(seed, 8))
        op_encoder_add_counter(writer->encoder, OP_COUNTER_LOST_RING, 1 + random_below(seed, 9));
    op_encoder_add_event_counter(writer->encoder, 0, OP_COUNTER_TIME_ENABLED, end - start);
    op_encoder_add_event_counter(writer->encoder, 0, OP_COUNTER_TIME_RUNNING,
                                 random_below(seed, end - start));
}

static void put_operations(struct op_encoder *encoder, const struct random_session *session,
                           size_t index, bool as_repeats)
{
    const struct random_segment *segment = &session->segments[index];
    for (size_t i = 0; i < segment->operation_count; i++) {
        struct op_range_op op = segment->operations[i];
        op.repeated = as_repeats;
        op_encoder_range(encoder, &op, key_of(op.pid - FIRST_PID), index * RANDOM_OPERATIONS + i,
                         op.start, op.end - op.start);
    }
}

struct op_segment *random_session_write(const struct random_session *session, size_t index,
                                        int folder, bool stands_alone)
{
    const struct random_segment *plan = &session->segments[index];
    bool has_heap = plan->boot % 3 == 1;
    const struct op_event_info events[] = {
        {"cpu-clock", "", "nanoseconds", 10 * OP_MILLISECOND, 100, 0},
        {has_heap ? "alloc" : "off-cpu", "", has_heap ? "bytes" : "nanoseconds", 0, 0, 0},
        {"heap", "", "bytes", 0, 0, 0}};
    char boot[16];
    snprintf(boot, sizeof boot, "boot%u", plan->boot);
    struct op_label label = {"zone", plan->boot % 2 ? "odd" : "even"};
    struct op_run_info run = {"box",
                              boot,
                              "6.1",
                              "x86_64",
                              "T",
                              .has_stacks = true,
                              .events = events,
                              .event_count = 2 + has_heap,
                              .labels = &label,
                              .label_count = 1};
    struct writer writer = {
        plan->seed, has_heap,
        .encoder = op_encoder_create(&run, (int64_t)(EPOCH * OP_SECOND - monotonic(EPOCH)))};
    must_succeed(!writer.encoder);
    define_all(&writer, index >= RANDOM_SEGMENTS / 2);
    for (size_t i = index; i < (stands_alone ? RANDOM_SEGMENTS : index + 1); i++) {
        if (session->segments[i].boot == plan->boot)
            put_operations(writer.encoder, session, i, stands_alone);
    }

    struct op_buffer frames = {0};
    uint64_t step = (plan->end - plan->start) / SLICES;
    for (uint64_t second = plan->start; second < plan->end; second += step) {
        uint64_t start = monotonic(second + step - 1), end = start + OP_SECOND;
        /* A long wait makes a slice that is out of order, and overlaps others. */
        if (!random_below(&writer.seed, 6))
            start = monotonic(second + step - 1 -
                              random_below(&writer.seed, OP_MIN(second - plan->start + 1, 4)));
        sample_slice(&writer, start, end);
        must_succeed(op_encoder_end_slice(writer.encoder, start, end, &frames));
    }
    struct op_segment *segment;
    must_succeed(op_segment_create(folder, &segment, NULL));
    must_succeed(op_segment_append(segment, &frames, NULL));
    op_buffer_free(&frames);
    op_encoder_destroy(writer.encoder);
    return segment;
}
