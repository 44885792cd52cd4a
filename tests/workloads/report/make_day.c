/*
 * make-day FOLDER HOURS [SERVICES [START]]: what the daemon would store for 16 busy CPUs at 99 Hz
 * with stacks, from START seconds since 1970 on, or from 1700000000.
 *
 * There are up to 24 services in containers and systemd units, with 50,000 function names. Each has
 * a call tree of its own with 8,000 sampled stacks about 22 deep, of which a few are hot and most
 * are rare. Every sixth runs generated code, which never settles: a function is compiled anew every
 * 15 s, and three of those four services are restarted, with their code at new addresses. A small
 * job with generated code also runs every five minutes.
 *
 * Each day has a spike, 1,720 s after its start: for two minutes the container "web" is seven times
 * as busy, in compressResponse.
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
    FUNCTIONS = 2100,
    FUNCTION_SIZE = 256,
    SPIKE_FUNCTION = FUNCTIONS, /* which no other stack has */
    LEAVES = 8000,
    JOB_FUNCTIONS = 400,
    JOB_LEAVES = 500,
    TRUNK = 10,
    DEPTH_LIMIT = 40,
    /* These are seconds. */
    SEGMENT_SECONDS = 900,
    COMPILE_SECONDS = 15,
    JOB_EVERY = 300,
    JOB_SECONDS = 40,
    SPIKE_START = 1720,
    SPIKE_SECONDS = 120,
    HOUR = 3600,
};

#define CODE UINT64_C(0x400000)
#define GENERATED UINT64_C(0x7f0000000000)
#define CODE_SIZE ((uint64_t)(FUNCTIONS + 1) * FUNCTION_SIZE)

struct node {
    uint32_t caller, depth;
    uint32_t offset; /* in the program, or in the generated code */
    uint32_t stack;  /* in this segment; 0 until it is hit */
};

struct service {
    char name[24];
    bool is_container, is_jit;
    uint32_t lifetime;           /* seconds, or 0 if it is never restarted */
    OP_ARRAY(struct node) nodes; /* node 0 is none */
    uint32_t leaf_count, leaves[LEAVES], spike;

    /* Of its current process. */
    struct op_process_key key;
    uint64_t generated;
    /* Of generated functions: when they were compiled, and whether some segment holds that. */
    uint64_t compiled[FUNCTIONS + 1], serials[FUNCTIONS + 1];
    bool stored[FUNCTIONS + 1];

    /* In this segment. The process is 0 until it is sampled. */
    uint32_t process, image, mapping, anonymous, threads[THREADS];
    uint32_t leaf_stacks[LEAVES];
    bool named[2][FUNCTIONS + 1];
};

struct day {
    struct service services[SERVICES + 1]; /* the job follows the last service */
    struct op_encoder *encoder;
    struct op_buffer frames;
    uint32_t service_count, last_pid;
    uint64_t start, draws, last_serial;
};

static uint32_t draw(struct day *day, uint32_t bound)
{
    day->draws++;
    return (uint32_t)((op_hash_pair(day->draws, day->draws, 1) >> 32) * bound >> 32);
}

/* Each doubling of the rank is as likely as any other, as in Zipf's law. */
static uint32_t draw_skewed(struct day *day, uint32_t bound)
{
    uint32_t low = 1U << draw(day, 32 - (uint32_t)__builtin_clz(bound));
    uint32_t rank = low - 1 + draw(day, low);
    return rank < bound ? rank : rank - bound;
}

static uint32_t add_node(struct service *service, uint32_t caller, uint32_t offset)
{
    struct node *node = op_must(OP_ARRAY_PUSH(&service->nodes));
    *node = (struct node){caller, caller ? service->nodes.items[caller].depth + 1 : 1, offset, 0};
    return (uint32_t)service->nodes.count - 1;
}

static void grow_tree(struct day *day, struct service *service, uint32_t functions, uint32_t leaves)
{
    uint32_t at = add_node(service, 0, 0);
    for (uint32_t i = 0; i < TRUNK; i++)
        at = add_node(service, at, i * FUNCTION_SIZE);
    service->spike = add_node(service, at, SPIKE_FUNCTION * FUNCTION_SIZE + 64);
    service->leaf_count = leaves;
    for (uint32_t leaf = 0; leaf < leaves;) {
        /* Branch off an earlier stack, and end in a function with two hot addresses. */
        at = leaf ? service->nodes.items[service->leaves[draw(day, leaf)]].caller : at;
        for (uint32_t up = draw(day, 3); service->nodes.items[at].depth > TRUNK &&
                                         (up || service->nodes.items[at].depth > DEPTH_LIMIT);
             up -= up > 0)
            at = service->nodes.items[at].caller;
        for (uint32_t down = 1 + draw(day, 3); down; down--) {
            uint32_t caller = draw(day, functions) * FUNCTION_SIZE;
            at = add_node(service, at, caller + draw(day, 4) * 16);
        }
        uint32_t function = draw(day, functions) * FUNCTION_SIZE;
        for (int i = 0; i < 2; i++)
            service->leaves[leaf++] = add_node(service, at, function + 64 + draw(day, 48) * 4);
    }
}

static void start_process(struct day *day, struct service *service, uint64_t time)
{
    service->key = (struct op_process_key){day->last_pid += 100, time};
    service->generated = GENERATED + ((uint64_t)draw(day, 1 << 18) << 21);
    service->process = 0;
    memset(service->compiled, 0, sizeof service->compiled);
    memset(service->stored, 0, sizeof service->stored);
}

static void end_process(struct day *day, struct service *service, uint64_t time)
{
    if (service->process)
        op_encoder_process_end(day->encoder, service->process, time);
    service->process = 0;
}

static void plan_services(struct day *day)
{
    static const char *const containers[][2] = {
        {"web", "db"}, {"api", "cache"}, {"search", "proxy"}, {"billing", "queue"}};
    static const uint32_t lifetimes[] = {0, 6 * HOUR, 2 * HOUR, HOUR / 2};
    for (uint32_t i = 0; i < day->service_count; i++) {
        struct service *service = &day->services[i];
        service->is_jit = i % JIT_EVERY == 0;
        service->is_container = i % JIT_EVERY < 2;
        service->lifetime = service->is_jit ? lifetimes[i / JIT_EVERY] : 0;
        if (service->is_container)
            snprintf(service->name, sizeof service->name, "%s",
                     containers[i / JIT_EVERY][i % JIT_EVERY]);
        else
            snprintf(service->name, sizeof service->name, "worker%u", i);
        grow_tree(day, service, FUNCTIONS, LEAVES);
        start_process(day, service, 1);
    }
    struct service *job = &day->services[day->service_count];
    snprintf(job->name, sizeof job->name, "cron");
    job->is_jit = true;
    grow_tree(day, job, JOB_FUNCTIONS, JOB_LEAVES);
}

static const char *program_of(const struct service *service)
{
    return !service->is_jit ? service->name : service->is_container ? "java" : "node";
}

static void define_process(struct day *day, struct service *service)
{
    char path[48], build_id[20], unit[48], cgroup[128];
    const char *program = program_of(service);
    uint64_t hash = op_hash_pair((uint64_t)(service - day->services), 1, 1);
    snprintf(path, sizeof path, "/usr/bin/%s", program);
    snprintf(build_id, sizeof build_id, "%016jx", (uintmax_t)(service->is_jit ? 1 : hash));
    snprintf(unit, sizeof unit, "%s.service", service->name);
    if (service->is_container)
        snprintf(cgroup, sizeof cgroup, "/system.slice/docker-%016jx%048d.scope", (uintmax_t)hash,
                 0);
    else
        snprintf(cgroup, sizeof cgroup, "/system.slice/%s", unit);

    struct op_encoder *encoder = day->encoder;
    struct op_buffer *names = op_encoder_names(encoder);
    service->process =
        op_encoder_process(encoder, &(struct op_process_def){.key = service->key, .app = path});
    for (uint32_t i = 0; i < THREADS; i++)
        service->threads[i] = op_encoder_thread(encoder, service->process, service->key.pid + i,
                                                i ? "work" : program, cgroup);
    op_names_container(names, cgroup, service->is_container ? service->name : unit);
    service->image = op_encoder_image(encoder, OP_IMAGE_FILE, path);
    service->mapping = op_encoder_mapping(encoder, service->image, CODE, CODE + CODE_SIZE, CODE);
    service->anonymous =
        op_encoder_mapping(encoder, op_encoder_image(encoder, OP_IMAGE_ANON, "anon"),
                           service->generated, service->generated + CODE_SIZE, 0);
    op_names_image(names, service->image, &(struct op_image_facts){.build_id = build_id});
    memset(service->named, 0, sizeof service->named);
    memset(service->leaf_stacks, 0, sizeof service->leaf_stacks);
    for (size_t i = 0; i < service->nodes.count; i++)
        service->nodes.items[i].stack = 0;
}

static void spell_function(const struct service *service, bool generated, uint32_t function,
                           char *name, size_t size)
{
    static const char *const classes[] = {"Session", "Router", "Planner", "Buffer",
                                          "Codec",   "Store",  "Pool",    "Scheduler",
                                          "Index",   "Cache",  "Channel", "Parser"};
    static const char *const verbs[] = {"parse", "flush", "find",  "merge", "encode",
                                        "lock",  "send",  "check", "build", "read",
                                        "write", "close", "copy",  "sort"};
    static const char *const nouns[] = {"Header", "Row",   "Page",  "Token", "Request",
                                        "Entry",  "Block", "Field", "Query", "Reply",
                                        "Key",    "Batch", "Range"};
    const char *class = classes[function % OP_COUNT_OF(classes)];
    size_t rest = function / OP_COUNT_OF(classes);
    const char *verb = verbs[rest % OP_COUNT_OF(verbs)], *noun = nouns[rest / OP_COUNT_OF(verbs)];
    if (function == SPIKE_FUNCTION) {
        verb = "compress";
        noun = "Response";
    }
    const char *space = generated ? service->name : program_of(service);
    if (generated && service->is_container)
        snprintf(name, size, "com.shop.%s.%s.%s%s", space, class, verb, noun);
    else if (generated)
        snprintf(name, size, "JS:*%s%s%s %s.js:1:1", verb, class, noun, space);
    else
        snprintf(name, size, "_ZN%zu%s%zu%s%zu%s%sEPKci", strlen(space), space, strlen(class),
                 class, strlen(verb) + strlen(noun), verb, noun);
}

static void name_function(struct day *day, struct service *service, bool generated,
                          uint32_t function)
{
    if (service->named[generated][function])
        return;
    service->named[generated][function] = true;
    char name[96];
    spell_function(service, generated, function, name, sizeof name);
    uint64_t start = (generated ? service->generated : CODE) + (uint64_t)function * FUNCTION_SIZE;
    if (!generated) {
        op_names_symbol(op_encoder_names(day->encoder), service->image,
                        &(struct op_symbol_def){start, FUNCTION_SIZE, start, .name = name});
        return;
    }
    struct op_range_op range = {.pid = service->key.pid,
                                .repeated = service->stored[function],
                                .time = OP_MAX(service->compiled[function], service->key.birth),
                                .start = start,
                                .end = start + FUNCTION_SIZE,
                                .label = {.name = name, .image = OP_JIT_IMAGE}};
    if (!range.repeated)
        service->serials[function] = ++day->last_serial;
    service->stored[function] = true;
    op_encoder_range(day->encoder, &range, service->key, service->serials[function], start,
                     FUNCTION_SIZE);
}

static uint32_t stack_of(struct day *day, struct service *service, uint32_t id)
{
    struct node *node = &service->nodes.items[id];
    if (id && !node->stack) {
        bool is_new, generated = service->is_jit && node->depth > TRUNK;
        name_function(day, service, generated, node->offset / FUNCTION_SIZE);
        node->stack =
            op_encoder_stack(day->encoder, stack_of(day, service, node->caller),
                             generated ? service->anonymous : service->mapping,
                             (generated ? service->generated : CODE) + node->offset, &is_new);
    }
    return node->stack;
}

static uint32_t draw_stack(struct day *day, struct service *service)
{
    uint32_t leaf = draw_skewed(day, service->leaf_count);
    if (!service->leaf_stacks[leaf])
        service->leaf_stacks[leaf] = stack_of(day, service, service->leaves[leaf]);
    return service->leaf_stacks[leaf];
}

static void compile_again(struct day *day, uint64_t time)
{
    struct service *service = &day->services[draw(day, day->service_count) / JIT_EVERY * JIT_EVERY];
    uint32_t function = draw(day, FUNCTIONS);
    service->compiled[function] = time;
    service->stored[function] = service->named[true][function] = false;
    name_function(day, service, true, function);
}

static void start_and_end_processes(struct day *day, uint64_t second, uint64_t time)
{
    for (uint32_t i = 0; i < day->service_count; i += JIT_EVERY) {
        struct service *service = &day->services[i];
        /* The restarts fall inside segments and minutes, and not on their edges. */
        if (service->lifetime && second % service->lifetime == service->lifetime / 2 + 77) {
            end_process(day, service, time);
            start_process(day, service, time);
        }
    }
    if (second % JOB_EVERY == 0)
        start_process(day, &day->services[day->service_count], time);
    if (second % JOB_EVERY == JOB_SECONDS)
        end_process(day, &day->services[day->service_count], time);
}

static void sample_second(struct day *day, uint64_t second)
{
    uint64_t start = (second + 1) * OP_SECOND;
    start_and_end_processes(day, second, start);
    if (second % COMPILE_SECONDS == 0)
        compile_again(day, start);
    bool has_spike = second % (24 * HOUR) - SPIKE_START < SPIKE_SECONDS;
    for (uint32_t turn = 0; turn < CPUS * THREADS_A_SECOND; turn++) {
        bool in_spike = has_spike && draw(day, 4) == 0;
        uint32_t which =
            in_spike ? 0 : draw(day, day->service_count + (second % JOB_EVERY < JOB_SECONDS));
        struct service *service = &day->services[which];
        if (!service->process)
            define_process(day, service);
        struct op_encoder_sample sample = {.thread = service->threads[draw(day, THREADS)],
                                           .cpu = turn % CPUS};
        for (uint32_t i = 0; i < FREQUENCY / THREADS_A_SECOND; i++) {
            uint64_t tick = turn / CPUS * (FREQUENCY / THREADS_A_SECOND) + i;
            sample.stack =
                in_spike ? stack_of(day, service, service->spike) : draw_stack(day, service);
            if (service->is_jit)
                sample.time = start + tick * (OP_SECOND / FREQUENCY) + draw(day, 2000);
            if (op_encoder_sample(day->encoder, &sample))
                op_die("out of memory");
        }
    }
    if (op_encoder_end_slice(day->encoder, start, start + OP_SECOND, &day->frames))
        op_die("out of memory");
}

static void write_segment(struct day *day, int folder, uint64_t first_second)
{
    struct op_event_info event = {"cpu-clock",           "time on a CPU", "nanoseconds",
                                  OP_SECOND / FREQUENCY, FREQUENCY,       0};
    struct op_run_info run = {"box", "boot", "6.1.0", "x86_64", "Model T", 3000,
                              true,  false,  &event,  1,        NULL,      0};
    struct op_segment *segment;
    struct op_error error;
    day->encoder = op_must(op_encoder_create(&run, (int64_t)((day->start - 1) * OP_SECOND)));
    for (uint32_t i = 0; i <= day->service_count; i++)
        day->services[i].process = 0;
    for (uint64_t second = first_second; second < first_second + SEGMENT_SECONDS; second++)
        sample_second(day, second);
    if (op_segment_create(folder, &segment, &error) ||
        op_segment_append(segment, &day->frames, &error) || op_segment_close(segment, &error))
        op_die("%s", error.text);
    op_buffer_clear(&day->frames);
    op_encoder_destroy(day->encoder);
}

int main(int argc, char **argv)
{
    static struct day day = {.last_pid = 900};
    int folder = argc >= 3 ? open(argv[1], O_RDONLY | O_DIRECTORY) : -1;
    if (folder < 0)
        op_die("usage: make-day FOLDER HOURS [SERVICES [START]]");
    uint64_t seconds = HOUR * op_cli_number("HOURS", argv[2], 1, 1000);
    day.service_count = argc > 3 ? op_cli_number("SERVICES", argv[3], 1, SERVICES) : SERVICES;
    day.start = argc > 4 ? op_cli_number("START", argv[4], 1, UINT32_MAX) : 1700000000;
    plan_services(&day);
    for (uint64_t second = 0; second < seconds; second += SEGMENT_SECONDS)
        write_segment(&day, folder, second);
    close(folder);
    return EXIT_SUCCESS;
}
