#include "libkernel/bpf/waits.h"

#ifdef HAVE_BPF

#include <sys/mman.h>
#include <unistd.h>

#include "libkernel/bpf/object.h"

#define KERNEL_ENOTSUPP 524
#ifdef OP_BPF_AARCH64
#define OLDEST_KERNEL "6.4" /* which can first attach a program to a function's entry */
#else
#define OLDEST_KERNEL "5.18"
#endif

OP_BPF_EMBED(waits);
OP_BPF_EMBED(blocked);

struct op_bpf_waits {
    struct bpf_object *timing, *finding;
    struct bpf_program *resume;
    /* These two exist only while the timing is on, so that a paused daemon slows no switch. */
    struct bpf_link *switch_link, *resume_link;
    struct bpf_link *new_link, *adopt_link, *find_link;
    struct op_blocked_thread *blocked;
};

static int load(struct op_bpf_frames *frames, struct bpf_object *object,
                struct op_bpf_settings settings)
{
    if (frames)
        return op_bpf_frames_load_other(frames, object, settings);
    /* The kernel would allocate 3 MB for a table that nothing fills. */
    bpf_map__set_max_entries(bpf_object__find_map_by_name(object, "targets"), 1);
    return op_bpf_object_load(object, settings);
}

static int load_timing(struct op_bpf_waits *waits, struct op_bpf_frames *frames,
                       struct op_bpf_settings settings)
{
    if (!(waits->timing = op_bpf_object_open("op_waits", waits_start, waits_end)))
        return -errno;
    struct bpf_program *late = bpf_object__find_program_by_name(waits->timing, "op_resume");
    struct bpf_program *early = bpf_object__find_program_by_name(waits->timing, "op_resume_early");
    bool has_tracepoint = libbpf_find_vmlinux_btf_id("sched_exit_tp", BPF_TRACE_RAW_TP) > 0;
    waits->resume = has_tracepoint ? late : early;
    bpf_program__set_autoload(has_tracepoint ? early : late, false);
    return load(frames, waits->timing, settings);
}

static int load_finding(struct op_bpf_waits *waits, struct op_bpf_frames *frames,
                        struct op_bpf_settings settings)
{
    if (!(waits->finding = op_bpf_object_open("op_blocked", blocked_start, blocked_end)))
        return -errno;
    int status = bpf_map__reuse_fd(bpf_object__find_map_by_name(waits->finding, "timers"),
                                   bpf_object__find_map_fd_by_name(waits->timing, "timers"));
    if (status || (status = load(frames, waits->finding, settings)))
        return status;
    void *shared = mmap(NULL, sizeof *waits->blocked, PROT_READ | PROT_WRITE, MAP_SHARED,
                        bpf_object__find_map_fd_by_name(waits->finding, "blocked"), 0);
    if (shared == MAP_FAILED)
        return -errno;
    waits->blocked = shared;
    return 0;
}

static int attach(const struct bpf_program *program, struct bpf_link **link)
{
    return (*link = bpf_program__attach(program)) ? 0 : -errno;
}

static int attach_named(const struct bpf_object *object, const char *name, struct bpf_link **link)
{
    return attach(bpf_object__find_program_by_name(object, name), link);
}

static void detach(struct bpf_link **link)
{
    bpf_link__destroy(*link);
    *link = NULL;
}

static int explain(int status, struct op_error *error)
{
    if (status == -EPERM)
        return op_fail(error, status, "BPF needs root, or CAP_BPF and CAP_PERFMON");
    if (access("/sys/kernel/btf/vmlinux", R_OK))
        return op_fail(error, status, "BPF needs a kernel with CONFIG_DEBUG_INFO_BTF");
    /* BPF's own ENOTSUPP has no text in the C library. */
    return op_fail(error, status == -KERNEL_ENOTSUPP ? -ENOTSUP : status,
                   "the kernel refused our BPF programs, which need Linux " OLDEST_KERNEL
                   ", and before 6.16 also CONFIG_FUNCTION_TRACER: %m");
}

int op_bpf_waits_open(struct op_bpf_frames *frames, struct op_bpf_settings settings,
                      struct op_bpf_waits **result, struct op_error *error)
{
    struct utsname system;
    uname(&system);
    if (op_bpf_check_kernel(&system, NULL))
        return op_fail(error, -ENOTSUP,
                       "BPF is too old or unsafe in Linux %s; 6.1.36, 6.3.10 and 6.4 or later work",
                       system.release);
    struct op_bpf_waits *waits = calloc(1, sizeof *waits);
    if (!waits)
        return op_fail_memory(error);
    int status = load_timing(waits, frames, settings);
    if (!status)
        status = load_finding(waits, frames, settings);
    if (!status)
        status = attach_named(waits->timing, "op_adopt", &waits->adopt_link);
    if (!status)
        status = attach_named(waits->finding, "op_find_blocked", &waits->find_link);
    if (!status)
        status = attach_named(waits->timing, "op_time_new", &waits->new_link);
    /* A kernel may load this one and yet be unable to attach it, which must show now. */
    if (!status)
        status = attach(waits->resume, &waits->resume_link);
    if (status) {
        op_bpf_waits_close(waits);
        return explain(status, error);
    }
    *result = waits;
    return 0;
}

void op_bpf_waits_close(struct op_bpf_waits *waits)
{
    if (!waits)
        return;
    op_bpf_waits_switch(waits, false);
    detach(&waits->new_link);
    detach(&waits->adopt_link);
    detach(&waits->find_link);
    if (waits->blocked)
        munmap(waits->blocked, sizeof *waits->blocked);
    bpf_object__close(waits->finding);
    bpf_object__close(waits->timing);
    free(waits);
}

bool op_bpf_waits_need_task_event(const struct op_bpf_waits *waits)
{
    return bpf_program__expected_attach_type(waits->resume) == BPF_TRACE_FENTRY;
}

struct op_bpf_program op_bpf_waits_samples(const struct op_bpf_waits *waits)
{
    return (struct op_bpf_program){bpf_program__fd(waits->resume),
                                   bpf_object__find_map_fd_by_name(waits->timing, "samples")};
}

struct op_bpf_program op_bpf_waits_frames(const struct op_bpf_waits *waits)
{
    return (struct op_bpf_program){bpf_program__fd(waits->resume),
                                   bpf_object__find_map_fd_by_name(waits->timing, "outputs")};
}

/* Runs an iterator on to its next byte. Returns 1, 0 at its end, or a negative errno. */
static int advance(int iterator)
{
    char byte;
    ssize_t size;
    /* The kernel gives EAGAIN after a million threads that wrote nothing. */
    while ((size = read(iterator, &byte, 1)) < 0 && (errno == EINTR || errno == EAGAIN))
        continue;
    return size < 0 ? -errno : (int)size;
}

static int adopt(const struct op_bpf_waits *waits)
{
    int iterator = bpf_iter_create(bpf_link__fd(waits->adopt_link));
    if (iterator < 0)
        return iterator;
    int status = advance(iterator);
    close(iterator);
    return status;
}

int op_bpf_waits_choose(struct op_bpf_waits *waits, const struct op_id_list *pids)
{
    int chosen = bpf_object__find_map_fd_by_name(waits->timing, "chosen_pids"), status = 0;
    for (size_t i = 0; !status && i < pids->count; i++)
        status = bpf_map_update_elem(chosen, &pids->items[i], &pids->items[i], BPF_ANY);
    /* A thread that was started during the first pass may have been missed by it and by the hook.
     */
    for (int pass = 0; !status && pids->count && pass < 2; pass++)
        status = adopt(waits);
    /* Later on, these pids may be those of other processes. */
    for (size_t i = 0; i < pids->count; i++)
        bpf_map_delete_elem(chosen, &pids->items[i]);
    return status;
}

int op_bpf_waits_switch(struct op_bpf_waits *waits, bool on)
{
    int status = on && !waits->resume_link ? attach(waits->resume, &waits->resume_link) : 0;
    if (on && !status && !waits->switch_link &&
        !(status = attach_named(waits->timing, "op_time_switch", &waits->switch_link)))
        status = adopt(waits);
    if (!on || status) {
        detach(&waits->switch_link);
        detach(&waits->resume_link);
    }
    return status;
}

int op_bpf_waits_find_blocked(struct op_bpf_waits *waits, uint64_t began_before, uint64_t epoch,
                              op_blocked_visitor *visit, void *context)
{
    int iterator = bpf_iter_create(bpf_link__fd(waits->find_link)), status;
    if (iterator < 0)
        return iterator;
    struct op_blocked_thread *thread = waits->blocked;
    thread->began_before = began_before;
    thread->epoch = epoch;
    for (thread->is_full = 0; (status = advance(iterator)) > 0; thread->is_full = 0)
        if (thread->is_full && (status = visit(context, thread)))
            break;
    close(iterator);
    return status;
}

#else

int op_bpf_waits_open(struct op_bpf_frames *frames, struct op_bpf_settings settings,
                      struct op_bpf_waits **result, struct op_error *error)
{
    (void)frames, (void)settings, (void)result;
    return op_fail(error, -ENOTSUP,
                   "this oprofiled was built without BPF, which needs x86-64 or AArch64, clang and "
                   "libbpf-dev");
}

/* Nothing is ever opened in such a build, so these have nothing to act on. */

void op_bpf_waits_close(struct op_bpf_waits *waits)
{
    (void)waits;
}

bool op_bpf_waits_need_task_event(const struct op_bpf_waits *waits)
{
    (void)waits;
    return false;
}

struct op_bpf_program op_bpf_waits_samples(const struct op_bpf_waits *waits)
{
    (void)waits;
    return (struct op_bpf_program){0};
}

struct op_bpf_program op_bpf_waits_frames(const struct op_bpf_waits *waits)
{
    return op_bpf_waits_samples(waits);
}

int op_bpf_waits_choose(struct op_bpf_waits *waits, const struct op_id_list *pids)
{
    (void)waits, (void)pids;
    return -ENOTSUP;
}

int op_bpf_waits_switch(struct op_bpf_waits *waits, bool on)
{
    (void)waits, (void)on;
    return -ENOTSUP;
}

int op_bpf_waits_find_blocked(struct op_bpf_waits *waits, uint64_t began_before, uint64_t epoch,
                              op_blocked_visitor *visit, void *context)
{
    (void)waits, (void)began_before, (void)epoch, (void)visit, (void)context;
    return -ENOTSUP;
}

#endif
