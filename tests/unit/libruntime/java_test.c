/*
 * Replays HotSpot's stepper on memory that was saved from real JVMs, one for each layout of
 * compiled methods. After a change to what is read, build Stopped.java and stopped.c (at -O0, with
 * -ljvm) of tests/workloads/java, and make each file again:
 *
 *     STACK_SIZE=1024 save_process tests/fixtures/hotspot/java-17 ./stopped
 */
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdio.h>

#include "libutil/io.h"
#include "tests/unit/saved_process.h"

static void assert_replay(int version)
{
    char path[4096];
    struct op_buffer bytes = {0}, text = {0};
    snprintf(path, sizeof path, "%s/tests/fixtures/hotspot/java-%d", getenv("OP_SOURCE"), version);
    assert_int_equal(op_read_file(AT_FDCWD, path, 1 << 20, &bytes), 0);
    const struct saved_process *saved = (const void *)bytes.data;
    struct op_memory memory = op_memory_saved(saved + 1, bytes.size - sizeof *saved);
    assert_int_equal(replay_process(saved, &memory, false, &text), 0);
    assert_string_equal(op_buffer_text(&text),
                        "int Stopped.stop() Stopped.java:0\n"
                        "int Stopped.interpreted(boolean) Stopped.java:12\n"
                        "int Stopped.deoptimised(boolean) Stopped.java:17\n"
                        "int Stopped.größe(boolean) Stopped.java:21\n"
                        "int Stopped.compiled(boolean, java.lang.String[]) Stopped.java:25\n"
                        "void Stopped.run() Stopped.java:30\n"
                        "call_stub :0\n");
    op_buffer_free(&bytes);
    op_buffer_free(&text);
}

static void each_kind_of_frame_has_its_method_file_and_line(void **state)
{
    (void)state;
    assert_replay(17);
    assert_replay(25);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_of_frame_has_its_method_file_and_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
