/*
 * make-day FOLDER HOURS [SERVICES]: what the daemon would store for 16 busy CPUs at 99 Hz with
 * stacks, from the time 1700000000 on. There are up to 24 services, and every sixth runs generated
 * code. Each has a call tree of its own with 8,000 sampled stacks about 22 deep, of which a few are
 * hot and most are rare. The generated code never settles: a function is compiled anew every 15 s.
 */
#include <fcntl.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libsession/write/encoder.h"
#include "libsession/write/segment.h"
#include "libutil/clock.h"
#include "libutil/table.h"

enum {
    CPUS = 16,
    FREQUENCY = 99,
    THREADS_A_SECOND = 3, /* on each CPU */
    SERVICES = 24,
    JIT_EVERY = 6,
    THREADS = 8,
    FUNCTIONS = 2000,
    FUNCTION_SIZE = 256,
    LEAVES = 8000,
    TRUNK = 10,
    DEPTH_LIMIT = 40,
    SEGMENT_SECONDS = 900,
    COMPILE_SECONDS = 15,
};

#define CODE UINT64_C(0x400000)
#define GENERATED UINT64_C(0x7f0000000000)
#define CODE_SIZE ((uint64_t)FUNCTIONS * FUNCTION_SIZE)

struct node {
    uint32_t caller, depth;
    uint64_t address;
    uint32_t stack; /* in this segment; 0 until it is hit */
};

struct service {
    OP_ARRAY(struct node) nodes; /* node 0 is none */
    uint32_t leaves[LEAVES];
    /* Of generated functions: when they were compiled, and whether some segment holds that. */
    uint64_t compiled[FUNCTIONS];
    bool stored[FUNCTIONS];
    /* In this segment. */
    uint32_t image, mapping, anonymous, threads[THREADS];
    bool named[2][FUNCTIONS];
};

struct day {
    struct service services[SERVICES];
    struct op_encoder *encoder;
    struct op_buffer frames, names;
    uint32_t service_count;
    uint64_t draws;
};

static uint32_t draw(struct day *day, uint32_t bound)
{
    day->draws++;
    return (uint32_t)(op_hash_pair(day->draws, day->draws, 1) >> 32) % OP_MAX(bound, 1);
}

/* Each doubling of the rank is as likely as any other, as in Zipf's law. */
static uint32_t draw_skewed(struct day *day, uint32_t bound)
{
    uint32_t low = 1U << draw(day, 32 - (uint32_t)__builtin_clz(bound));
    return (low - 1 + draw(day, low)) % bound;
}

static uint32_t add_node(struct service *service, uint32_t caller, uint64_t address)
{
    struct node *node = op_must(OP_ARRAY_PUSH(&service->nodes));
    *node = (struct node){caller, service->nodes.items[caller].depth + 1, address, 0};
    return (uint32_t)service->nodes.count - 1;
}

static void grow_tree(struct day *day, struct service *service, bool generated)
{
    uint32_t at = add_node(service, 0, 0);
    for (uint32_t i = 0; i < TRUNK; i++)
        at = add_node(service, at, CODE + i * FUNCTION_SIZE);
    for (uint32_t leaf = 0; leaf < LEAVES;) {
        /* Branch off an earlier stack, and end in a function with two hot addresses. */
        at = leaf ? service->nodes.items[service->leaves[draw(day, leaf)]].caller : at;
        for (uint32_t up = draw(day, 3); service->nodes.items[at].depth > TRUNK &&
                                         (up || service->nodes.items[at].depth > DEPTH_LIMIT);
             up -= up > 0)
            at = service->nodes.items[at].caller;
        uint64_t base = generated ? GENERATED : CODE;
        for (uint32_t down = 1 + draw(day, 3); down; down--)
            at = add_node(service, at,
                          base + draw(day, FUNCTIONS) * FUNCTION_SIZE + draw(day, 4) * 16);
        uint64_t function = base + draw(day, FUNCTIONS) * FUNCTION_SIZE;
        for (int i = 0; i < 2; i++)
            service->leaves[leaf++] = add_node(service, at, function + 64 + draw(day, 48) * 4);
    }
}

static struct op_process_key key_of(const struct day *day, const struct service *service)
{
    return (struct op_process_key){1000 + 100 * (uint32_t)(service - day->services), 1};
}

static void define_service(struct day *day, struct service *service)
{
    char path[32], build_id[16];
    struct op_process_def process = {.key = key_of(day, service), .app = path};
    snprintf(path, sizeof path, "/srv/service%u", process.key.pid);
    snprintf(build_id, sizeof build_id, "%08x", process.key.pid);
    uint32_t id = op_encoder_process(day->encoder, &process);
    for (uint32_t i = 0; i < THREADS; i++)
        service->threads[i] =
            op_encoder_thread(day->encoder, id, process.key.pid + i, "work", path);
    service->image = op_encoder_image(day->encoder, OP_IMAGE_FILE, path);
    service->mapping =
        op_encoder_mapping(day->encoder, service->image, CODE, CODE + CODE_SIZE, CODE);
    service->anonymous =
        op_encoder_mapping(day->encoder, op_encoder_image(day->encoder, OP_IMAGE_ANON, "anon"),
                           GENERATED, GENERATED + CODE_SIZE, 0);
    op_names_image(&day->names, service->image, &(struct op_image_facts){.build_id = build_id});
    memset(service->named, 0, sizeof service->named);
    for (size_t i = 0; i < service->nodes.count; i++)
        service->nodes.items[i].stack = 0;
}

static void name_function(struct day *day, struct service *service, uint64_t address)
{
    bool generated = address >= GENERATED;
    uint32_t function = (uint32_t)(address - (generated ? GENERATED : CODE)) / FUNCTION_SIZE;
    uint64_t start = address / FUNCTION_SIZE * FUNCTION_SIZE;
    if (service->named[generated][function])
        return;
    service->named[generated][function] = true;
    char name[48];
    snprintf(name, sizeof name, generated ? "JS:*work%04u app.js:1:1" : "_ZN7service8work%04uEPKci",
             function);
    struct op_process_key key = key_of(day, service);
    struct op_range_op range = {.pid = key.pid,
                                .repeated = service->stored[function],
                                .time = service->compiled[function] + 2,
                                .start = start,
                                .end = start + FUNCTION_SIZE,
                                .label = {.name = name, .image = OP_JIT_IMAGE}};
    struct op_symbol_def symbol = {
        .offset = start, .entry = start, .size = FUNCTION_SIZE, .name = name};
    service->stored[function] |= generated;
    if (generated)
        op_encoder_range(day->encoder, &range, key, key.pid * FUNCTIONS + function, start,
                         FUNCTION_SIZE);
    else
        op_names_symbol(&day->names, service->image, &symbol);
}

static uint32_t stack_of(struct day *day, struct service *service, uint32_t id)
{
    struct node *node = &service->nodes.items[id];
    if (id && !node->stack) {
        bool is_new;
        name_function(day, service, node->address);
        node->stack =
            op_encoder_stack(day->encoder, stack_of(day, service, node->caller),
                             node->address >= GENERATED ? service->anonymous : service->mapping,
                             node->address, &is_new);
    }
    return node->stack;
}

static void compile_again(struct day *day, uint64_t time)
{
    struct service *service = &day->services[draw(day, day->service_count) / JIT_EVERY * JIT_EVERY];
    uint32_t function = draw(day, FUNCTIONS);
    service->compiled[function] = time;
    service->stored[function] = service->named[true][function] = false;
    name_function(day, service, GENERATED + (uint64_t)function * FUNCTION_SIZE);
}

static void sample_second(struct day *day, uint64_t start)
{
    if (start / OP_SECOND % COMPILE_SECONDS == 0)
        compile_again(day, start);
    for (uint32_t turn = 0; turn < CPUS * THREADS_A_SECOND; turn++) {
        uint32_t which = draw(day, day->service_count);
        struct service *service = &day->services[which];
        struct op_encoder_sample sample = {.thread = service->threads[draw(day, THREADS)],
                                           .cpu = turn % CPUS};
        for (uint32_t i = 0; i < FREQUENCY / THREADS_A_SECOND; i++) {
            uint64_t tick = turn / CPUS * (FREQUENCY / THREADS_A_SECOND) + i;
            sample.stack = stack_of(day, service, service->leaves[draw_skewed(day, LEAVES)]);
            if (which % JIT_EVERY == 0)
                sample.time = start + tick * (OP_SECOND / FREQUENCY) + draw(day, 2000);
            if (op_encoder_sample(day->encoder, &sample))
                op_die("out of memory");
        }
    }
    if (op_encoder_end_slice(day->encoder, start, start + OP_SECOND, &day->frames) ||
        op_names_frame(&day->names, &day->frames))
        op_die("out of memory");
}

static void write_segment(struct day *day, int folder, uint64_t first_second)
{
    struct op_event_info event = {"cpu-clock",           "time on a CPU", "nanoseconds",
                                  OP_SECOND / FREQUENCY, FREQUENCY,       0};
    struct op_run_info run = {"box", "boot", "6.1.0", "x86_64", "Model T", 3000,
                              true,  &event, 1,       NULL,     0};
    struct op_segment *segment;
    struct op_error error;
    day->encoder = op_must(op_encoder_create(&run, (1700000000 - 1) * OP_SECOND));
    for (uint32_t i = 0; i < day->service_count; i++)
        define_service(day, &day->services[i]);
    if (op_segment_create(folder, &segment, &error))
        op_die("%s", error.text);
    for (uint64_t second = first_second; second < first_second + SEGMENT_SECONDS; second++) {
        sample_second(day, (second + 1) * OP_SECOND);
        if (op_segment_append(segment, &day->frames, &error))
            op_die("%s", error.text);
        op_buffer_clear(&day->frames);
    }
    if (op_segment_close(segment, &error))
        op_die("%s", error.text);
    op_encoder_destroy(day->encoder);
}

int main(int argc, char **argv)
{
    static struct day day;
    int folder = argc >= 3 ? open(argv[1], O_RDONLY | O_DIRECTORY) : -1;
    if (folder < 0)
        op_die("usage: make-day FOLDER HOURS [SERVICES]");
    uint64_t seconds = 3600 * op_cli_number("HOURS", argv[2], 1, 1000);
    day.service_count = argc > 3 ? op_cli_number("SERVICES", argv[3], 1, SERVICES) : SERVICES;
    for (uint32_t i = 0; i < day.service_count; i++)
        grow_tree(&day, &day.services[i], i % JIT_EVERY == 0);
    for (uint64_t second = 0; second < seconds; second += SEGMENT_SECONDS)
        write_segment(&day, folder, second);
    close(folder);
    return EXIT_SUCCESS;
}
