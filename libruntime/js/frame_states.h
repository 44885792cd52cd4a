/* Finds where x86-64 code from V8 has a frame of its own, and appends that as struct op_v8_span. */
#ifndef LIBRUNTIME_JS_FRAME_STATES_H
#define LIBRUNTIME_JS_FRAME_STATES_H

#include "libruntime/js/answers.h"

enum op_v8_frame_use {
    OP_V8_ONE_FRAME,       /* the code builds its frame near its start, or enters with one */
    OP_V8_FRAME_ON_DEMAND, /* it builds one only on the paths that need it, as builtins do */
    OP_V8_FRAME_BY_CALL,   /* its first call builds its frame, and a builtin takes that down */
    OP_V8_CALLERS_FRAME,   /* it is jumped to, and goes on in the frame that it finds */
};

struct op_v8_machine_code {
    const uint8_t *bytes;
    uint32_t size;
    uint32_t offset; /* of the first byte, as the spans count */
    enum op_v8_frame_use use;
    enum op_v8_role role;
};

void op_v8_add_spans(struct op_buffer *spans, const struct op_v8_machine_code *code);
void op_v8_add_span(struct op_buffer *spans, uint32_t offset, enum op_v8_frame_state state);

#endif
