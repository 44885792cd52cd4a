#include "libkernel/perf/frame_output.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "libkernel/bpf/settings.h"
#include "libkernel/perf/ring.h"
#include "libutil/cursor.h"
#include "libutil/io.h"

int op_frame_output_open(struct op_frame_output *output, const struct op_bpf_program *program,
                         const struct perf_event_attr *sampling, uint32_t cpu, int ring_fd)
{
    /* Its records begin as the samples do, and a record of a loss ends alike whichever of the two
     * events writes it. So the ring's one decoder finds the time in all of them. */
    uint64_t common = sampling->sample_type &
                      (PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID);
    struct perf_event_attr attr = {.size = sizeof attr,
                                   .type = PERF_TYPE_SOFTWARE,
                                   .config = PERF_COUNT_SW_BPF_OUTPUT,
                                   .sample_period = 1,
                                   .sample_type = common | PERF_SAMPLE_RAW,
                                   .sample_id_all = 1,
                                   .watermark = 1,
                                   .wakeup_watermark = UINT32_MAX,
                                   .use_clockid = 1,
                                   .clockid = sampling->clockid};
    int fd = op_perf_event_open(&attr, -1, (int)cpu, 0);
    if (fd < 0)
        return fd;
    int status = ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring_fd)
                     ? -errno
                     : op_bpf_set_output(program, cpu, fd);
    if (status) {
        close(fd);
        return status;
    }
    if (output->is_open)
        close(output->fd);
    output->is_open = true;
    output->checks_thread = sampling->type != PERF_TYPE_SOFTWARE;
    output->fd = fd;
    output->data_offset = sizeof(struct perf_event_header) + 8 * __builtin_popcountll(common);
    return 0;
}

void op_bpf_links_close(struct op_bpf_links *links)
{
    for (size_t i = 0; i < links->count; i++)
        close(links->items[i]);
    OP_ARRAY_FREE(links);
}

void op_frame_output_close(struct op_frame_output *output)
{
    op_bpf_links_close(&output->links);
    if (output->is_open)
        op_close(&output->fd);
    output->is_open = false;
    op_buffer_free(&output->frames);
    op_buffer_free(&output->stack);
}

/* A part that does not continue the earlier ones is the first of another stack. */
static void take_stack_part(struct op_frame_output *output, struct op_cursor in)
{
    struct op_buffer *stack = &output->stack;
    uint32_t offset = op_cursor_u32(&in), size = op_cursor_u32(&in);
    const void *bytes = op_cursor_bytes(&in, size);
    if (!bytes || offset > OP_BPF_STACK_LIMIT)
        return;
    if (offset != stack->size) {
        output->stack_start = offset;
        op_buffer_clear(stack);
        stack->size =
            op_buffer_room(stack, OP_BPF_STACK_LIMIT + OP_BPF_STACK_PART_SIZE) ? offset : 0;
    }
    if (offset == stack->size)
        op_buffer_put(stack, bytes, size);
}

/* The kernel's copy ends early at a page that is not in memory, and then nothing can follow it. */
static void join_stack(struct op_frame_output *output, struct op_sample *sample)
{
    if (!sample->stack_size || sample->stack_size < output->stack_start ||
        sample->stack_size >= output->stack.size)
        return;
    sample->stack = memcpy(output->stack.data, sample->stack, output->stack_start);
    sample->stack_size = (uint32_t)output->stack.size;
}

/* Where this has its size and its mark, a sample has its period or the length of its chain. */
bool op_frame_output_take(struct op_frame_output *output, const struct perf_event_header *header)
{
    struct op_cursor in = op_cursor_over(header, header->size);
    struct op_cursor common = op_cursor_take(&in, output->data_offset);
    uint32_t size = op_cursor_u32(&in);
    if (header->type != PERF_RECORD_SAMPLE || size != op_cursor_left(&in))
        return false;
    uint32_t mark = op_cursor_u32(&in);
    if (mark == OP_BPF_STACK_MARK)
        take_stack_part(output, in);
    if (mark != OP_WALK_MARK)
        return mark == OP_BPF_STACK_MARK;
    op_cursor_bytes(&common, sizeof *header + sizeof(uint64_t) + sizeof(uint32_t)); /* ip, pid */
    output->tid = op_cursor_u32(&common);
    op_buffer_clear(&output->frames);
    op_buffer_put(&output->frames, in.next, op_cursor_left(&in));
    return true;
}

void op_frame_output_give(struct op_frame_output *output, struct op_record *record)
{
    if (output->checks_thread && record->tid != output->tid)
        output->frames.size = 0;
    if (record->type == OP_RECORD_SAMPLE) {
        record->sample.interpreted = output->frames.data;
        record->sample.interpreted_size = (uint32_t)output->frames.size;
        join_stack(output, &record->sample);
    }
    output->frames.size = output->stack.size = 0;
}
