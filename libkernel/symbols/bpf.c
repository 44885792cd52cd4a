#include "libkernel/symbols/bpf.h"

#include <linux/bpf.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    FUNCTION_LIMIT = 256,    /* the kernel's, for one program */
    PROGRAM_LIMIT = 1 << 20, /* ends the listing even if programs are loaded without pause */
};

static int bpf(enum bpf_cmd command, union bpf_attr *request)
{
    return (int)syscall(SYS_bpf, command, request, sizeof *request);
}

/* Returns the id of the next program after `id`, or 0. */
static uint32_t next_program(uint32_t id)
{
    union bpf_attr request;
    memset(&request, 0, sizeof request);
    request.start_id = id;
    return bpf(BPF_PROG_GET_NEXT_ID, &request) ? 0 : request.next_id;
}

static bool read_info(uint32_t id, struct bpf_prog_info *info)
{
    union bpf_attr request;
    memset(&request, 0, sizeof request);
    request.prog_id = id;
    int fd = bpf(BPF_PROG_GET_FD_BY_ID, &request);
    if (fd < 0)
        return false;
    memset(&request, 0, sizeof request);
    request.info.bpf_fd = (uint32_t)fd;
    request.info.info_len = sizeof *info;
    request.info.info = (uintptr_t)info;
    bool was_read = !bpf(BPF_OBJ_GET_INFO_BY_FD, &request);
    close(fd);
    return was_read;
}

static void add_program(struct op_table *lengths, uint32_t id)
{
    uint64_t starts[FUNCTION_LIMIT] = {0};
    uint32_t sizes[FUNCTION_LIMIT] = {0};
    struct bpf_prog_info info;
    memset(&info, 0, sizeof info);
    info.nr_jited_ksyms = info.nr_jited_func_lens = FUNCTION_LIMIT;
    info.jited_ksyms = (uintptr_t)starts;
    info.jited_func_lens = (uintptr_t)sizes;
    if (read_info(id, &info))
        for (size_t i = 0; i < FUNCTION_LIMIT && starts[i] && sizes[i]; i++)
            op_table_put(lengths, starts[i], 0, sizes[i]);
}

void op_bpf_function_lengths(struct op_table *lengths)
{
    uint32_t id = 0;
    for (size_t i = 0; i < PROGRAM_LIMIT && (id = next_program(id)); i++)
        add_program(lengths, id);
}

bool op_bpf_find_tracer(const char *own_name, uint32_t *checked_id)
{
    for (uint32_t i = 0, id; i < PROGRAM_LIMIT && (id = next_program(*checked_id)); i++) {
        struct bpf_prog_info info;
        memset(&info, 0, sizeof info);
        if (read_info(id, &info) && strncmp(info.name, own_name, strlen(own_name)) != 0 &&
            (info.type == BPF_PROG_TYPE_KPROBE || info.type == BPF_PROG_TYPE_TRACEPOINT ||
             info.type == BPF_PROG_TYPE_PERF_EVENT))
            return true;
        *checked_id = id;
    }
    return false;
}
