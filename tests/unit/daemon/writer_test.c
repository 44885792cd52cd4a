/* The writer's thread when the disk holds it up. */
#include "tests/unit/scratch_profile.h"

#include <glob.h>
#include <semaphore.h>

#include "daemon/store/writer.h"

struct slow_disk {
    struct scratch_profile scratch;
    bool is_stalled;
    sem_t entered, released, synced;
};

static int open_slowly(void *context)
{
    struct slow_disk *disk = context;
    if (disk->is_stalled) {
        disk->is_stalled = false;
        sem_post(&disk->entered);
        sem_wait(&disk->released);
    }
    return dup(disk->scratch.folder);
}

static void post_synced(void *context, int status)
{
    (void)status;
    sem_post(&((struct slow_disk *)context)->synced);
}

static size_t count_descriptors(void)
{
    glob_t found;
    assert_int_equal(glob("/proc/self/fd/*", 0, NULL, &found), 0);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void a_segment_whose_close_was_dropped_is_closed_with_the_next(void **state)
{
    (void)state;
    struct slow_disk disk = {.scratch = scratch_create()};
    sem_init(&disk.entered, 0, 0);
    sem_init(&disk.released, 0, 0);
    sem_init(&disk.synced, 0, 0);
    struct op_writer_options options = {.open_folder = open_slowly, .folder_context = &disk};
    struct op_writer *writer;
    struct op_error error;
    assert_int_equal(op_writer_start(&options, &writer, &error), 0);
    size_t with_one_segment = count_descriptors();

    struct op_write first = {.segment = 2};
    struct op_buffer payload = {0};
    op_buffer_u8(&payload, 0);
    assert_int_equal(op_frame_stage(&first.frames, OP_FRAME_NAMES, 0, &payload), 0);
    op_buffer_free(&payload);
    disk.is_stalled = true;
    op_writer_send(writer, &first, true);
    sem_wait(&disk.entered);
    while (!op_writer_has_broken(writer, 1))
        op_writer_send(writer, &(struct op_write){.segment = 1}, false);
    op_writer_send(writer, &(struct op_write){.segment = 1, .close = true}, false);
    sem_post(&disk.released);

    op_writer_send(writer,
                   &(struct op_write){.segment = 2, .close = true, .synced = {post_synced, &disk}},
                   true);
    sem_wait(&disk.synced);
    assert_true(count_descriptors() < with_one_segment);
    assert_int_equal(op_writer_stop(writer, &error), 0);
    scratch_remove(&disk.scratch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_segment_whose_close_was_dropped_is_closed_with_the_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
