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
 *   unwind:  the build id and the name of a debug file that would help (strings, which may be
 *            empty); then the compiled table
 *   debug file: nothing. The attached descriptor is that of the debug file, and the next table is
 *            compiled with it. ENOENT means that it is another file's, or has no unwind data.
 *   copy:    nothing
 *   parse:   items, each after a byte of enum op_parsed_item
 *   recognise: a struct op_recognition for a runtime's file, and nothing for any other
 *
 * A request to attach or to describe has /proc/PID/mem attached, if that could be opened. Its bytes
 * are a struct op_inspect_request and then any questions. It is answered by a struct
 * op_attach_answer, or by a byte of enum op_inspect_answer for each of the first questions.
 *
 * A request about a container has a file of its runtime attached, and its bytes are a struct
 * op_container_question. It is answered by a string.
 */
#ifndef SANDBOX_PROTOCOL_H
#define SANDBOX_PROTOCOL_H

#include <stdbool.h>
#include <stdint.h>

#include "libruntime/inspect/inspector.h"
#include "libutil/container.h"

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
    OP_LOADER_DEBUG_FILE,
    OP_LOADER_COPY, /* read what later questions will need, because they will come without a file */
    OP_LOADER_RECOGNISE, /* say which runtime the file is */
    OP_LOADER_ATTACH,
    OP_LOADER_DESCRIBE,
    OP_LOADER_PARSE,
    OP_LOADER_END_PARSE, /* gets no answer */
    OP_LOADER_CONTAINER,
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

struct op_recognition {
    uint32_t language;
    int32_t status; /* 0, or a negative errno if it cannot be followed, for this reason */
    struct op_error reason;
    struct op_runtime_file file;
    struct op_elf_segment segments[4]; /* the first executable ones */
};

struct op_inspect_request {
    uint64_t generation; /* stands for the process */
    uint64_t language, bias;
    uint64_t code_address; /* can be read for as long as the process has its memory */
    struct op_runtime_file file;
    struct op_attachment attachment; /* the last one, for questions */
};

struct op_attach_answer {
    int32_t status; /* as from an inspector's attach() */
    struct op_error reason;
    struct op_attachment attachment;
};

struct op_inspect_question {
    struct op_question question;
    struct op_guard guards[OP_GUARD_LIMIT]; /* those of the description that the daemon has */
    uint64_t copies_size;                   /* of the saved memory that follows */
};

enum op_inspect_answer {
    OP_ANSWER_NONE,
    OP_ANSWER_DESCRIPTION, /* its size (32 bits) and the encoded description follow */
    OP_ANSWER_UNCHANGED,   /* the guards still hold */
    OP_ANSWER_UNREADABLE,  /* the process's memory is gone */
};

enum op_container_file {
    OP_DOCKER_CONTAINER, /* config.v2.json */
    OP_DOCKER_SETTINGS,  /* daemon.json, which gives Docker's folder instead of a name */
    OP_OCI_BUNDLE,       /* config.json */
    OP_PODMAN_LIST,      /* containers.json */
};

struct op_container_question {
    uint8_t kind; /* an enum op_container_file */
    char id[OP_CONTAINER_ID_LENGTH + 1];
};

struct op_loader_request {
    uint32_t question;
    uint32_t offset_count;
    struct op_file_identity file;
    /* With either, more questions are likely, so the file's tables are cached for longer. */
    bool file_is_mapped, file_is_watched;
    bool copy_names, copy_unwind; /* what OP_LOADER_COPY reads besides the headers */
    struct op_loader_parse parse;
};

#endif
