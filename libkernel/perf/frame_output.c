#include "libkernel/perf/frame_output.h"

#include <sys/ioctl.h>
#include <unistd.h>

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
    output->fd = fd;
    output->data_offset = sizeof(struct perf_event_header) + 8 * __builtin_popcountll(common);
    return 0;
}

void op_frame_output_close(struct op_frame_output *output)
{
    if (output->is_open)
        op_close(&output->fd);
    output->is_open = false;
    op_buffer_free(&output->frames);
}

/* Where this has its size and its mark, a sample has its period or the length of its chain. */
bool op_frame_output_take(struct op_frame_output *output, const struct perf_event_header *header)
{
    struct op_cursor in = op_cursor_over(header, header->size);
    op_cursor_bytes(&in, output->data_offset);
    uint32_t size = op_cursor_u32(&in);
    if (header->type != PERF_RECORD_SAMPLE || size != op_cursor_left(&in) ||
        op_cursor_u32(&in) != OP_WALK_MARK)
        return false;
    op_buffer_clear(&output->frames);
    op_buffer_put(&output->frames, in.next, op_cursor_left(&in));
    return true;
}

void op_frame_output_give(struct op_frame_output *output, struct op_record *record)
{
    if (record->type == OP_RECORD_SAMPLE) {
        record->sample.interpreted = output->frames.data;
        record->sample.interpreted_size = (uint32_t)output->frames.size;
    }
    output->frames.size = 0;
}
