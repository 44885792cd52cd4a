/* What the call tracer reads. */
#include <fcntl.h>
#include <unistd.h>

#include "client/optrace/analysis.h"
#include "tests/fuzz/fuzz.h"
#include "tools/optrace/summary.h"

#define OFFSET(member) offsetof(struct op_trace_table, member)
#define SEEDED_BLOCK 0x5000000

/* A table is huge and sparse, so the input gives only the start of each part, up to "PART". */
FUZZ_TARGET(optrace_table)
{
    static const size_t parts[] = {OFFSET(header),
                                   OFFSET(functions[OP_TRACE_FIRST_FUNCTION]),
                                   OFFSET(names),
                                   OFFSET(shared_calls[OP_TRACE_FIRST_FUNCTION]),
                                   OFFSET(areas[0].blocks),
                                   OFFSET(areas[1].blocks),
                                   SEEDED_BLOCK};
    int fd = openat(fuzz_folder(), "table", O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    REQUIRE(!ftruncate(fd, sizeof(struct op_trace_table)));
    for (size_t i = 0; i < OP_COUNT_OF(parts); i++) {
        struct op_cursor part = fuzz_take_until(&input, "PART");
        REQUIRE(pwrite(fd, part.next, op_cursor_left(&part), (off_t)parts[i]) >= 0);
    }
    struct op_call_summary summary;
    struct op_error error = {0};
    if (!fuzz_explained(op_call_summary_read(&summary, fd, "table", &error), &error)) {
        for (size_t i = 0; i < summary.rows.count; i++) {
            REQUIRE(summary.rows.items[i].hazard < OP_TRACE_HAZARDS);
            fuzz_read_string(summary.rows.items[i].symbol);
            fuzz_read_string(summary.rows.items[i].library);
        }
    }
    op_call_summary_free(&summary);
    close(fd);
}

/* The input is one function's machine code. */
FUZZ_TARGET(instructions)
{
    struct op_code segment = {.start = input.next, .end = input.end};
    if (op_cursor_left(&input))
        op_reads_return_address(&segment, input.next);
    struct op_instruction instruction;
    for (const uint8_t *next = input.next; op_decode_instruction(next, input.end, &instruction);
         next = instruction.next) {
        REQUIRE(instruction.next > next && instruction.next <= input.end);
        if (instruction.opcode == 0x8b && instruction.base == OP_RIP)
            op_is_only_called(&(struct op_code_range){.start = input.next, .end = input.end},
                              &instruction);
    }
}

/* The input is a loaded module: .eh_frame_hdr, and then code and .eh_frame, in one segment. */
FUZZ_TARGET(code_ranges)
{
    Elf64_Phdr all = {
        .p_type = PT_LOAD, .p_flags = PF_R | PF_X, .p_filesz = op_cursor_left(&input)};
    struct op_layout layout = {(uintptr_t)input.next, &all, 1, (uintptr_t)input.next};
    struct op_code segment = {input.next, input.end, &layout};
    for (const uint8_t *address = input.next; address < input.end; address += 8) {
        struct op_code_range range;
        if (!op_find_code_range(&layout, address, &range))
            continue;
        REQUIRE(input.next <= range.start && range.start <= address);
        REQUIRE(address < range.end && range.end <= input.end);
        op_frame_rule_at(&range, range.end - 1);
        op_reads_return_address(&segment, address);
    }
}
