/*
 * What the daemon and its sandboxed process, oprofiled-loader, say to each other over a stream
 * socket. Both ends come from one build, so the protocol has no version.
 *
 * A request is a struct op_loader_request and then `offset_count` 64-bit offsets. A request about a
 * file has the file's descriptor attached, if the daemon still holds one, and its offsets lie in
 * that file. In a request to parse, they are cuts in the bytes to be parsed, which follow them.
 *
 * An answer is a 32-bit size and that many bytes, which begin with a 32-bit errno. For a file,
 * EBADF means that its descriptor is needed after all, and ESTALE that the file no longer has the
 * size and modification time of its identity. After an errno of 0 comes this:
 *
 *   names:   the build id (a string); a count, and the offset, size and address of that many
 *            segments; then the offset, size, entry's offset and name of each function that holds
 *            one of the offsets. The numbers are LEB128.
 *   unwind:  the compiled table
 *   copy:    nothing
 *   parse:   items, each after a byte of enum op_parsed_item
 */
#ifndef SANDBOX_PROTOCOL_H
#define SANDBOX_PROTOCOL_H

#include <stdbool.h>
#include <stdint.h>

#define OP_LOADER_PROGRAM "oprofiled-loader"

enum {
    OP_LOADER_SOCKET = 0,              /* the descriptor that the sandbox gets its socket on */
    OP_LOADER_OFFSET_LIMIT = 4096,     /* in one request; more are asked in several */
    OP_LOADER_ANSWER_LIMIT = 64 << 20, /* a larger answer becomes ENOMEM */
    OP_LOADER_NAME_LIMIT = 8192,       /* a function's name is cut after this many bytes */
};

/* One content of one file; see daemon/helper/identity.c. All zeroes stands for the vdso. */
struct op_file_identity {
    uint64_t device, inode, changed, modified, size, hash;
};

/* How much of a file questions are about. Each part includes those before it. */
enum op_file_part {
    OP_PART_NOTHING,
    OP_PART_HEADERS, /* its build id and its segments */
    OP_PART_CODE,    /* also its functions and, if stacks are recorded, its unwind table */
};

enum op_loader_question {
    OP_LOADER_NAMES,
    OP_LOADER_UNWIND,
    OP_LOADER_COPY, /* read what later questions will need, because they will come without a file */
    OP_LOADER_PARSE,
    OP_LOADER_END_PARSE, /* gets no answer */
};

enum op_loader_format {
    OP_FORMAT_PERF_MAP,
    OP_FORMAT_PYPY_LOG,
    OP_FORMAT_JITDUMP,
};

struct op_loader_parse {
    uint64_t id;   /* of a parser, which lasts from one request to the next */
    uint64_t size; /* of the bytes */
    uint32_t format;
    uint16_t is_new, finish;
};

enum op_parsed_item {
    OP_PARSED_END, /* the bytes used and the bytes wanted (64 bits each) */
    OP_PARSED_CUT, /* what follows came of feeding up to the next cut */
    /* Verb (8 bits); time, start, end (64); flags (8); line (32); name; file; and lines, code and
     * unwind table, each after its size (64). */
    OP_PARSED_OPERATION,
    OP_PARSED_REFUSAL, /* the reason */
};

struct op_loader_request {
    uint32_t question;
    uint32_t offset_count;
    struct op_file_identity file;
    bool file_is_mapped; /* more questions are likely, so its tables are cached for longer */
    bool copy_names, copy_unwind; /* what OP_LOADER_COPY reads besides the headers */
    struct op_loader_parse parse;
};

#endif
