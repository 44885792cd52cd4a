/* Whose memory the reader opens. */
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <unistd.h>

#include "daemon/helper/memory_reader.h"

static int open_error_for_own_pid(bool has_ended)
{
    int root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct op_queue *done = op_queue_create(1);
    struct op_memory_reader *reader;
    struct op_error error;
    assert_int_equal(op_memory_reader_start(root, done, 1, &reader, &error), 0);
    struct op_memory_job job = {.question = OP_LOADER_DESCRIBE,
                                .pid = (uint32_t)getpid(),
                                .tid = (uint32_t)getpid(),
                                .has_ended = has_ended};
    assert_int_equal(op_memory_reader_submit(reader, &job), 0);
    assert_ptr_equal(op_queue_pop(done, true), &job);
    op_memory_reader_stop(reader);
    op_buffer_free(&job.answer);
    op_queue_destroy(done);
    close(root);
    return job.open_error;
}

static void the_program_that_now_has_an_ended_ones_pid_is_not_opened(void **state)
{
    (void)state;
    assert_int_equal(open_error_for_own_pid(false), 0);
    assert_int_equal(open_error_for_own_pid(true), -ESRCH);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_program_that_now_has_an_ended_ones_pid_is_not_opened),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
