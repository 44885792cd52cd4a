/* OProfile's agent interface, on top of a jitdump. */
#pragma GCC visibility push(default)
#include "client/opagent/opagent.h"
#pragma GCC visibility pop

#include <errno.h>
#include <stdatomic.h>

#include "client/opagent/dump_writer.h"
#include "libutil/array.h"

/* Every handle is the address of this counter, so a closed handle is an error and no crash. */
static atomic_long open_handles;

static bool is_open(op_agent_t agent)
{
    return agent == &open_handles && open_handles > 0;
}

/* A success leaves the host's errno as it was. */
static int finish(int status, int host_errno)
{
    errno = status ? -status : host_errno;
    return status ? -1 : 0;
}

op_agent_t op_open_agent(void)
{
    int host_errno = errno;
    if (finish(op_dump_open(), host_errno))
        return NULL;
    open_handles++;
    return &open_handles;
}

int op_close_agent(op_agent_t agent)
{
    if (!is_open(agent))
        return finish(-EINVAL, 0);
    /* The dump stays mapped, for a daemon that starts while the code is still in use. */
    open_handles--;
    return 0;
}

int op_write_native_code(op_agent_t agent, const char *name, uint64_t vma, const void *code,
                         unsigned int size)
{
    int host_errno = errno;
    return finish(is_open(agent) && name ? op_dump_load(name, vma, code, size, NULL) : -EINVAL,
                  host_errno);
}

/* Entries with the same address keep their order, because the last of them is the one that
 * counts. */
static int by_address(const void *left, const void *right)
{
    const struct debug_line_info *a = *(const struct debug_line_info *const *)left;
    const struct debug_line_info *b = *(const struct debug_line_info *const *)right;
    return a->vma != b->vma ? OP_COMPARE(a->vma, b->vma) : OP_COMPARE(a, b);
}

static int add_lines(const void *code, size_t count, const struct debug_line_info *lines)
{
    const struct debug_line_info **sorted = calloc(count, sizeof *sorted);
    struct op_dump_row *rows = calloc(count, sizeof *rows);
    int status = -ENOMEM;
    if (sorted && rows) {
        for (size_t i = 0; i < count; i++)
            sorted[i] = &lines[i];
        qsort(sorted, count, sizeof *sorted, by_address);
        struct op_dump_source source = {
            .file = sorted[0]->filename, .line = sorted[0]->lineno, .rows = rows};
        for (size_t i = 0; i < count; i++) {
            if (i + 1 == count || sorted[i + 1]->vma != sorted[i]->vma)
                rows[source.row_count++] = (struct op_dump_row){.address = sorted[i]->vma,
                                                                .line = sorted[i]->lineno,
                                                                .file = sorted[i]->filename};
        }
        status = op_dump_add_source(code, &source);
    }
    free(sorted);
    free(rows);
    return status;
}

int op_write_debug_line_info(op_agent_t agent, const void *code, size_t count,
                             const struct debug_line_info *lines)
{
    int host_errno = errno;
    if (!is_open(agent) || (count && !lines))
        return finish(-EINVAL, 0);
    return finish(count ? add_lines(code, count, lines) : 0, host_errno);
}

int op_unload_native_code(op_agent_t agent, uint64_t vma)
{
    int host_errno = errno;
    return finish(is_open(agent) ? op_dump_unload(vma) : -EINVAL, host_errno);
}

int op_major_version(void)
{
    return 1;
}

int op_minor_version(void)
{
    return 0;
}
