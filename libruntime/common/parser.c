#include "libruntime/common/parser.h"

bool op_jit_range(struct op_range_op *op, enum op_range_verb verb, uint64_t start, uint64_t size,
                  const struct op_range_sink *sink)
{
    if (size > OP_RANGE_SIZE_LIMIT || start + size < start) {
        sink->refuse(sink->context, "a range is over 4 GiB, or ends past the last address");
        return false;
    }
    *op = (struct op_range_op){
        .verb = verb,
        .scope = OP_SCOPE_PROCESS,
        .start = start,
        .end = start + size,
        .label.image = OP_JIT_IMAGE,
    };
    return size != 0;
}
