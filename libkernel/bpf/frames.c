#include "libkernel/bpf/frames.h"

#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>

#include "libkernel/bpf/settings.h"
#include "libutil/array.h"

#ifdef HAVE_BPF
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#endif

#define KERNEL(major, minor, patch) ((major)*1000000UL + (minor)*1000UL + (patch))

struct op_bpf_frames {
    unsigned languages;
    uint32_t stack_copy;
    OP_ARRAY(struct bpf_object *) copies;
    int targets; /* the map's descriptor, or -1 before the first copy is loaded */
    bool has_failed;
    struct op_error problem;
};

struct op_bpf_frames *op_bpf_frames_create(unsigned languages, uint32_t stack_copy)
{
    struct op_bpf_frames *frames = malloc(sizeof *frames);
    if (frames)
        *frames =
            (struct op_bpf_frames){.languages = languages, .stack_copy = stack_copy, .targets = -1};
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
    return frames->copies.count ? NULL
                                : "its frames are not recorded for probes and tracepoints: sample "
                                  "a clock or a hardware event too";
}

#ifdef HAVE_BPF

__asm__(".pushsection .rodata\n"
        ".balign 8\n"
        "bpf_object_start: .incbin \"libkernel/bpf/frames.bpf.o\"\n"
        "bpf_object_end:\n"
        ".popsection");
extern const char bpf_object_start[] __attribute__((visibility("hidden")));
extern const char bpf_object_end[] __attribute__((visibility("hidden")));

/* Sets the program's constants, and has a later copy use the maps of the first. */
static int prepare(const struct op_bpf_frames *frames, struct bpf_object *object)
{
    struct stat pid_namespace = {.st_ino = OP_BPF_INITIAL_PID_NAMESPACE};
    stat("/proc/self/ns/pid", &pid_namespace); /* a kernel without namespaces has only the first */
    struct op_bpf_settings settings = {frames->languages, (uint32_t)pid_namespace.st_ino,
                                       frames->stack_copy};
    struct bpf_map *constants = bpf_object__find_map_by_name(object, ".rodata");
    int status =
        constants ? bpf_map__set_initial_value(constants, &settings, sizeof settings) : -ENOENT;

    static const char *const shared[] = {"targets", "seen", "hints", "walks", "stack_parts"};
    for (size_t i = 0; !status && frames->copies.count && i < OP_COUNT_OF(shared); i++)
        status =
            bpf_map__reuse_fd(bpf_object__find_map_by_name(object, shared[i]),
                              bpf_object__find_map_fd_by_name(frames->copies.items[0], shared[i]));
    return status;
}

static int load(struct op_bpf_frames *frames, struct op_bpf_program *program)
{
    struct utsname system;
    uname(&system);
    int status = op_bpf_check_kernel(&system, &frames->problem);
    if (status)
        return status;
    /* libbpf prints the verifier's log, which only helps someone who works on the program. */
    if (!getenv("OP_BPF_LOG"))
        libbpf_set_print(NULL);

    struct bpf_object *object = bpf_object__open_mem(
        bpf_object_start, (size_t)(bpf_object_end - bpf_object_start),
        &(struct bpf_object_open_opts){.sz = sizeof(struct bpf_object_open_opts),
                                       .object_name = "op_frames"});
    status = object ? OP_ARRAY_RESERVE(&frames->copies, frames->copies.count + 1) : -errno;
    if (status || (status = prepare(frames, object)) || (status = bpf_object__load(object))) {
        bpf_object__close(object);
        /* The verifier refuses with EACCES, and a missing privilege is EPERM. */
        op_bpf_frames_note_failure(frames, status == -EACCES ? -EINVAL : status);
        if (status == -ESRCH)
            op_error_format(&frames->problem, status,
                            "its frames need BPF with the kernel's types, which are not in "
                            "/sys/kernel/btf/vmlinux: use a kernel with CONFIG_DEBUG_INFO_BTF");
        return status;
    }
    frames->copies.items[frames->copies.count++] = object;
    frames->targets = bpf_object__find_map_fd_by_name(object, "targets");
    program->fd = bpf_program__fd(bpf_object__next_program(object, NULL));
    program->outputs = bpf_object__find_map_fd_by_name(object, "outputs");
    return 0;
}

int op_bpf_set_output(const struct op_bpf_program *program, uint32_t cpu, int event)
{
    return bpf_map_update_elem(program->outputs, &cpu, &event, BPF_ANY);
}

int op_bpf_frames_follow(struct op_bpf_frames *frames, uint32_t pid,
                         const struct op_walk_target *target)
{
    return bpf_map_update_elem(frames->targets, &pid, target, BPF_ANY);
}

void op_bpf_frames_forget(struct op_bpf_frames *frames, uint32_t pid)
{
    bpf_map_delete_elem(frames->targets, &pid);
}

static void unload(struct op_bpf_frames *frames)
{
    while (frames->copies.count)
        bpf_object__close(frames->copies.items[--frames->copies.count]);
}

#else

static int load(struct op_bpf_frames *frames, struct op_bpf_program *program)
{
    (void)program;
    return op_fail(&frames->problem, -ENOTSUP,
                   "its frames need BPF, which this oprofiled was built without: build it for "
                   "x86-64 with clang and libbpf-dev");
}

/* No program is ever loaded in such a build, so these have nothing to act on. */

int op_bpf_set_output(const struct op_bpf_program *program, uint32_t cpu, int event)
{
    (void)program, (void)cpu, (void)event;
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

int op_bpf_frames_load(struct op_bpf_frames *frames, struct op_bpf_program *program)
{
    int status = frames->has_failed ? -ENOTSUP : load(frames, program);
    frames->has_failed = status;
    return status;
}

void op_bpf_frames_destroy(struct op_bpf_frames *frames)
{
    if (!frames)
        return;
    unload(frames);
    OP_ARRAY_FREE(&frames->copies);
    free(frames);
}
