/* A runtime's memory, as its inspector reads it, and the descriptions that come of it. */
#include "tests/fuzz/fuzz.h"
#include "tests/unit/saved_process.h"

/* A saved process. Its file is fuzzed too, because the process's owner chooses that as well. */
FUZZ_TARGET(runtime_memory)
{
    struct saved_process saved;
    const void *header = op_cursor_bytes(&input, sizeof saved);
    if (!header)
        return;
    memcpy(&saved, header, sizeof saved);
    saved.file.version[OP_VERSION_SIZE - 1] = 0;
    struct op_buffer text = {0};
    for (int from_copies = 0; from_copies < 2; from_copies++) {
        struct op_memory memory = op_memory_saved(input.next, op_cursor_left(&input));
        replay_process(&saved, &memory, from_copies, &text);
    }
    op_buffer_free(&text);
}

/* What the daemon takes from the sandbox. */
FUZZ_TARGET(runtime_description)
{
    struct op_description *description = op_description_decode(input.next, op_cursor_left(&input));
    if (!description)
        return;
    fuzz_read(description->data, description->data_size);
    for (uint32_t position = 0; position < 64; position++) {
        const struct op_source_row *rows;
        for (size_t i = op_description_rows_at(description, position, &rows); i--;) {
            REQUIRE(rows[i].function < description->function_count);
            fuzz_read_string(description->functions[rows[i].function].name);
            fuzz_read_string(description->functions[rows[i].function].file);
        }
    }
    free(description);
}
