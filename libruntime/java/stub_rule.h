/*
 * Finds the caller of a hand-written stub. HotSpot has hundreds of them, each with a frame of its
 * own shape, and records neither those shapes nor, in a stripped library, where a stub begins.
 */
#ifndef LIBRUNTIME_JAVA_STUB_RULE_H
#define LIBRUNTIME_JAVA_STUB_RULE_H

#include <stddef.h>

#include "libruntime/java/layout.h"

enum op_hotspot_exit {
    OP_HOTSPOT_NO_EXIT, /* there is no rule */
    /* The stub jumps elsewhere. The rule takes that for a tail call, which it nearly always is. */
    OP_HOTSPOT_JUMPS,
    OP_HOTSPOT_RETURNS,
};

/*
 * Makes the rule for the instruction at `offset` in a blob's code. `is_adapter` says that the blob
 * moves arguments between compiled code and the interpreter.
 */
enum op_hotspot_exit op_hotspot_find_stub_rule(const uint8_t *code, size_t size, size_t offset,
                                               bool is_adapter, struct op_unwind_rule *rule);

#endif
