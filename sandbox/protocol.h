/*
 * What the collector and the loader process say to each other, over a stream socket. A request is
 * this header, with the file's descriptor attached, and then `offset_count` 64-bit file offsets;
 * one to parse has no descriptor, its offsets are cuts in its bytes, and those follow.
 * An answer is a 32-bit size and that many bytes, which begin with a 32-bit errno. After a 0 come:
 *
 *   names:   build id (string), count, then each segment's offset, size and address; then for each
 *            function that holds one of the offsets its offset, size, entry's offset and name
 *   unwind:  the compiled table
 *   parse:   items, each after a byte of enum op_parsed_item
 *
 * Numbers in names are LEB128. Both ends come from one build, so there is no version.
 */
#ifndef SANDBOX_PROTOCOL_H
#define SANDBOX_PROTOCOL_H

#include <stdint.h>

#define OP_LOADER_PROGRAM "oprofiled-loader"

enum {
    OP_LOADER_SOCKET = 0, /* the loader's descriptor */
    OP_LOADER_OFFSET_LIMIT = 4096,
    OP_LOADER_ANSWER_LIMIT = 64 << 20,
    OP_LOADER_NAME_LIMIT = 8192,
};

/* One version of one file. All zeroes, and no descriptor, is the vdso. */
struct op_file_identity {
    uint64_t device, inode, changed, size;
};

enum op_loader_question {
    OP_LOADER_NAMES,
    OP_LOADER_UNWIND,
    OP_LOADER_RELEASE, /* nobody maps the file any more; has no descriptor and gets no answer */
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
    uint64_t modified; /* if the file's is another by now, the answer is ESTALE */
    struct op_loader_parse parse;
};

#endif
