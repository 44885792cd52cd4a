#include "libkernel/bpf/new_programs.h"

#include <stdlib.h>

#ifdef HAVE_BPF

#include <unistd.h>

#include "libkernel/bpf/object.h"
#include "libutil/clock.h"

/* The program's time limit is renewed once it is this many seconds off. */
#define TOLERANCE 10

OP_BPF_EMBED(new_programs);

struct op_new_programs {
    struct bpf_object *object;
    struct bpf_link *link;
    struct ring_buffer *alarms;
    int alarms_fd, new_since_fd;
    uint64_t age;
    int64_t new_since;
};

static int ignore_record(void *context, void *record, size_t size)
{
    (void)context, (void)record, (void)size;
    return 0;
}

static int start(struct op_new_programs *programs)
{
    struct bpf_object *object = programs->object =
        op_bpf_object_open("op_new_programs", new_programs_start, new_programs_end);
    struct bpf_map *alarms = object ? bpf_object__find_map_by_name(object, "alarms") : NULL;
    if (!alarms || bpf_map__set_max_entries(alarms, (uint32_t)getpagesize()) ||
        bpf_object__load(object))
        return -1;
    programs->alarms_fd = bpf_map__fd(alarms);
    programs->new_since_fd = bpf_object__find_map_fd_by_name(object, "new_since");
    if (!(programs->alarms = ring_buffer__new(programs->alarms_fd, ignore_record, NULL, NULL)))
        return -1;
    op_new_programs_clear(programs);
    programs->link = bpf_program__attach(bpf_object__next_program(object, NULL));
    return programs->link ? 0 : -1;
}

struct op_new_programs *op_new_programs_open(uint64_t age)
{
    struct op_new_programs *programs = malloc(sizeof *programs);
    if (!programs)
        return NULL;
    *programs = (struct op_new_programs){.age = age};
    if (!start(programs))
        return programs;
    op_new_programs_close(programs);
    return NULL;
}

void op_new_programs_close(struct op_new_programs *programs)
{
    if (!programs)
        return;
    bpf_link__destroy(programs->link);
    ring_buffer__free(programs->alarms);
    bpf_object__close(programs->object);
    free(programs);
}

int op_new_programs_fd(const struct op_new_programs *programs)
{
    return programs->alarms_fd;
}

void op_new_programs_clear(struct op_new_programs *programs)
{
    ring_buffer__consume(programs->alarms);
    int64_t since = (int64_t)(op_clock_read(CLOCK_REALTIME) - programs->age) / (int64_t)OP_SECOND;
    if (since >= programs->new_since && since < programs->new_since + TOLERANCE)
        return;
    programs->new_since = since;
    bpf_map_update_elem(programs->new_since_fd, &(uint32_t){0}, &since, BPF_ANY);
}

#else

struct op_new_programs *op_new_programs_open(uint64_t age)
{
    (void)age;
    return NULL;
}

void op_new_programs_close(struct op_new_programs *programs)
{
    (void)programs;
}

int op_new_programs_fd(const struct op_new_programs *programs)
{
    (void)programs;
    return -1;
}

void op_new_programs_clear(struct op_new_programs *programs)
{
    (void)programs;
}

#endif
