/* The header of a perf.data file. */
#include "tests/unit/unit.h"

#include "libutil/array.h"
#include "tools/opimport/perf_file.h"

static size_t largest_block;

void *__real_realloc(void *block, size_t size);
void *__wrap_realloc(void *block, size_t size);

void *__wrap_realloc(void *block, size_t size)
{
    largest_block = OP_MAX(largest_block, size);
    return __real_realloc(block, size);
}

static void no_room_is_made_for_a_section_that_is_larger_than_the_file(void **state)
{
    (void)state;
    /* The magic, the sizes of the header and of an event, and the place and size of all events. */
    uint64_t header[13] = {0, sizeof header, 144, sizeof header, 200 << 20};
    FILE *stream = fmemopen(header, sizeof header, "r");
    assert_non_null(stream);
    assert_int_equal(fseek(stream, OP_PERF_MAGIC_SIZE, SEEK_SET), 0);
    static struct op_perf_file file;
    struct op_error error;
    assert_int_equal(op_perf_file_open(&file, stream, "PERFILE2", &error), -EBADMSG);
    assert_in_range(largest_block, 1, 4096);
    op_perf_file_close(&file);
    fclose(stream);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_room_is_made_for_a_section_that_is_larger_than_the_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
