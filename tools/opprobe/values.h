/* What a hit's record must carry for its arguments to be read, and the reading of them. */
#ifndef TOOLS_OPPROBE_VALUES_H
#define TOOLS_OPPROBE_VALUES_H

#include "libutil/buffer.h"
#include "tools/opprobe/catalog.h"

/* A longer string argument is cut at this many bytes. */
#define MAX_STRING 4096

/* Each mask has a bit for each argument. */
struct wanted_values {
    unsigned numbers, strings, counted_strings;
    uint8_t length_of[OP_SDT_MAX_ARGUMENTS]; /* the argument that holds a counted string's length */
};

/* How well a value was read, from best to worst. */
enum reading {
    READ_EXACT,    /* as it was at the hit */
    READ_IN_FRAME, /* only as a forecast: exact if it lies within the copy of the stack */
    READ_LATE,     /* from the running process, a moment after the hit */
    READ_FAILED,
};

enum reading forecast_reading(const struct op_sdt_argument *argument, unsigned machine);

struct capture {
    uint64_t registers; /* a mask of PERF_REG_ numbers */
    uint32_t stack_size;
    bool reads_late; /* so each hit should wake us */
};

struct capture plan_capture(const struct site *site, const struct wanted_values *wanted);

/* A hit, made ready for reading. It borrows the record. */
struct hit {
    const struct site *site;
    const struct op_record *record;
    uint64_t registers[OP_SDT_NO_REGISTER];
};

void hit_init(struct hit *hit, const struct site *site, const struct op_record *record);
/* Stores the bits, extended as op_sdt_integer() does. */
enum reading hit_number(const struct hit *hit, size_t index, uint64_t *bits);
/* True if the argument was asked for as a string, and could be a pointer. */
bool is_string(const struct site *site, const struct wanted_values *wanted, size_t index);
/* Replaces `text` with at most MAX_STRING bytes. */
enum reading hit_string(const struct hit *hit, const struct wanted_values *wanted, size_t index,
                        struct op_buffer *text);

#endif
