#include "libkernel/bpf/frames.h"

#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "libkernel/bpf/settings.h"
#include "libutil/array.h"

#ifdef HAVE_BPF
#include "libkernel/bpf/object.h"
#endif

#define KERNEL(major, minor, patch) ((major)*1000000UL + (minor)*1000UL + (patch))

struct op_bpf_frames {
    unsigned languages;
    uint32_t stack_copy;
    OP_ARRAY(struct bpf_object *) copies;
    OP_ARRAY(int) maps; /* our own descriptors of the first few of `shared_maps` */
    bool has_failed;
    struct op_error problem;
};

struct op_bpf_frames *op_bpf_frames_create(unsigned languages, uint32_t stack_copy)
{
    struct op_bpf_frames *frames = malloc(sizeof *frames);
    if (frames)
        *frames = (struct op_bpf_frames){.languages = languages, .stack_copy = stack_copy};
    return frames;
}

static unsigned long parse_version(const char *text)
{
    char *end;
    unsigned long major = strtoul(text, &end, 10);
    unsigned long minor = *end == '.' ? strtoul(end + 1, &end, 10) : 0;
    unsigned long patch = *end == '.' ? strtoul(end + 1, &end, 10) : 0;
    return KERNEL(major, minor, OP_MIN(patch, 999));
}

/*
 * From 5.19 on, a read of user memory inside an interrupt could take a lock that the interrupted
 * code held, which froze the machine. It was mended in 6.1.36, 6.3.10 and 6.4.
 */
int op_bpf_check_kernel(const struct utsname *system, struct op_error *error)
{
    unsigned long version = parse_version(system->release);
    /* Debian's release is always X.Y.0, and its true version stands in the other field. */
    const char *debian = strstr(system->version, "Debian ");
    unsigned long packaged = debian ? parse_version(debian + strlen("Debian ")) : 0;
    if (packaged / 1000 == version / 1000)
        version = packaged;

    if (version < KERNEL(5, 17, 0))
        return op_fail(error, -ENOTSUP,
                       "its frames need BPF of Linux 5.17 or later, and this is %s",
                       system->release);
    bool is_mended =
        version >= KERNEL(6, 3, 10) || (version >= KERNEL(6, 1, 36) && version < KERNEL(6, 2, 0));
    if (version >= KERNEL(5, 19, 0) && !is_mended)
        return op_fail(error, -ENOTSUP,
                       "its frames need BPF, which can freeze Linux %s; 6.1.36, 6.3.10 and 6.4 or "
                       "later are safe",
                       system->release);
    return 0;
}

void op_bpf_frames_note_failure(struct op_bpf_frames *frames, int status)
{
    frames->has_failed = true;
    if (status == -EPERM || status == -EACCES)
        op_error_format(&frames->problem, status,
                        "its frames need BPF, which is not permitted: run as root, or with CAP_BPF "
                        "and CAP_PERFMON");
    else
        op_error_format(&frames->problem, status,
                        "its frames need BPF, and the kernel refused our program: %m");
}

const char *op_bpf_frames_problem(const struct op_bpf_frames *frames)
{
    if (frames->has_failed)
        return frames->problem.text;
    return frames->maps.count
               ? NULL
               : "its frames are not recorded for a probe or tracepoint with a COUNT: "
                 "leave that out";
}

bool op_bpf_frames_has_walkers(const struct op_bpf_frames *frames)
{
    return frames->languages &
           (1U << OP_LANGUAGE_PYTHON | 1U << OP_LANGUAGE_PHP | 1U << OP_LANGUAGE_RUBY);
}

#ifdef HAVE_BPF

OP_BPF_EMBED(frames);

/* The maps that later objects take from the first one that had them. A program that can be
 * interrupted by the sampling event must not have the last two, which are scratch memory. */
static const char *const shared_maps[] = {"targets", "seen", "hints", "walks", "stack_parts"};
enum {
    TARGETS = 0,
    MAPS_WITHOUT_SCRATCH = 3
};

static int load_sharing(struct op_bpf_frames *frames, struct bpf_object *object,
                        struct op_bpf_settings settings, size_t map_count)
{
    int status = OP_ARRAY_RESERVE(&frames->maps, map_count);
    for (size_t i = 0; !status && i < OP_MIN(map_count, frames->maps.count); i++)
        status = bpf_map__reuse_fd(bpf_object__find_map_by_name(object, shared_maps[i]),
                                   frames->maps.items[i]);
    settings.languages = frames->languages;
    if (!status)
        status = op_bpf_object_load(object, settings);
    for (size_t i = frames->maps.count; !status && i < map_count; i++) {
        int fd = fcntl(bpf_object__find_map_fd_by_name(object, shared_maps[i]), F_DUPFD_CLOEXEC, 0);
        status = fd < 0 ? -errno : OP_ARRAY_APPEND(&frames->maps, fd);
    }
    return status;
}

int op_bpf_frames_load_other(struct op_bpf_frames *frames, struct bpf_object *object,
                             struct op_bpf_settings settings)
{
    if (frames->stack_copy)
        settings.stack_limit = OP_BPF_STACK_LIMIT;
    return load_sharing(frames, object, settings, MAPS_WITHOUT_SCRATCH);
}

static struct bpf_program *choose_program(struct bpf_object *object, enum op_bpf_hook hook)
{
    static const char *const names[] = {[OP_BPF_ON_OVERFLOW] = "op_walk_frames",
                                        [OP_BPF_ON_TRACEPOINT] = "op_walk_hit",
                                        [OP_BPF_ON_PROBE] = "op_walk_probe"};
    for (size_t i = 0; i < OP_COUNT_OF(names); i++)
        bpf_program__set_autoload(bpf_object__find_program_by_name(object, names[i]), i == hook);
    return bpf_object__find_program_by_name(object, names[hook]);
}

static int load(struct op_bpf_frames *frames, enum op_bpf_hook hook, struct op_bpf_program *program)
{
    struct utsname system;
    uname(&system);
    int status = op_bpf_check_kernel(&system, &frames->problem);
    if (status)
        return status;

    struct bpf_object *object = op_bpf_object_open("op_frames", frames_start, frames_end);
    const struct bpf_program *chosen = object ? choose_program(object, hook) : NULL;
    bool is_on_hits = hook != OP_BPF_ON_OVERFLOW;
    size_t map_count = is_on_hits ? MAPS_WITHOUT_SCRATCH : OP_COUNT_OF(shared_maps);
    struct op_bpf_settings settings = {.stack_copy = is_on_hits ? 0 : frames->stack_copy,
                                       .stack_limit = OP_BPF_STACK_LIMIT};
    status = object ? OP_ARRAY_RESERVE(&frames->copies, frames->copies.count + 1) : -errno;
    if (status || (status = load_sharing(frames, object, settings, map_count))) {
        bpf_object__close(object);
        op_bpf_frames_note_failure(frames, status);
        if (status == -ESRCH)
            op_error_format(&frames->problem, status,
                            "its frames need BPF with the kernel's types, which are not in "
                            "/sys/kernel/btf/vmlinux: use a kernel with CONFIG_DEBUG_INFO_BTF");
        return status;
    }
    frames->copies.items[frames->copies.count++] = object;
    program->fd = bpf_program__fd(chosen);
    program->outputs = bpf_object__find_map_fd_by_name(object, "outputs");
    return 0;
}

int op_bpf_set_output(const struct op_bpf_program *program, uint32_t cpu, int event)
{
    return bpf_map_update_elem(program->outputs, &cpu, &event, BPF_ANY);
}

int op_bpf_attach(const struct op_bpf_program *program, int event, uint32_t cpu)
{
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = cpu);
    return bpf_link_create(program->fd, event, BPF_PERF_EVENT, &options);
}

int op_bpf_frames_follow(struct op_bpf_frames *frames, uint32_t pid,
                         const struct op_walk_target *target)
{
    if (!frames->maps.count)
        return -EBADF;
    return bpf_map_update_elem(frames->maps.items[TARGETS], &pid, target, BPF_ANY);
}

void op_bpf_frames_forget(struct op_bpf_frames *frames, uint32_t pid)
{
    if (frames->maps.count)
        bpf_map_delete_elem(frames->maps.items[TARGETS], &pid);
}

static void unload(struct op_bpf_frames *frames)
{
    while (frames->copies.count)
        bpf_object__close(frames->copies.items[--frames->copies.count]);
}

#else

static int load(struct op_bpf_frames *frames, enum op_bpf_hook hook, struct op_bpf_program *program)
{
    (void)hook, (void)program;
    return op_fail(&frames->problem, -ENOTSUP,
                   "its frames need BPF, which this oprofiled was built without: build it for "
                   "x86-64 or AArch64 with clang and libbpf-dev");
}

/* No program is ever loaded in such a build, so these have nothing to act on. */

int op_bpf_set_output(const struct op_bpf_program *program, uint32_t cpu, int event)
{
    (void)program, (void)cpu, (void)event;
    return -ENOTSUP;
}

int op_bpf_attach(const struct op_bpf_program *program, int event, uint32_t cpu)
{
    (void)program, (void)event, (void)cpu;
    return -ENOTSUP;
}

int op_bpf_frames_follow(struct op_bpf_frames *frames, uint32_t pid,
                         const struct op_walk_target *target)
{
    (void)frames, (void)pid, (void)target;
    return -ENOTSUP;
}

void op_bpf_frames_forget(struct op_bpf_frames *frames, uint32_t pid)
{
    (void)frames, (void)pid;
}

static void unload(struct op_bpf_frames *frames)
{
    (void)frames;
}

#endif

int op_bpf_frames_load(struct op_bpf_frames *frames, enum op_bpf_hook hook,
                       struct op_bpf_program *program)
{
    int status = frames->has_failed ? -ENOTSUP : load(frames, hook, program);
    frames->has_failed = status;
    return status;
}

void op_bpf_frames_destroy(struct op_bpf_frames *frames)
{
    if (!frames)
        return;
    unload(frames);
    while (frames->maps.count)
        close(frames->maps.items[--frames->maps.count]);
    OP_ARRAY_FREE(&frames->maps);
    OP_ARRAY_FREE(&frames->copies);
    free(frames);
}
