/*
 * How libraries fail: they return a negative errno and, where a user will read about it, describe
 * the cause and the remedy in one line of an op_error. The error may always be NULL.
 */
#ifndef LIBUTIL_ERROR_H
#define LIBUTIL_ERROR_H

#include <errno.h>

struct op_error {
    char text[512];
};

/* The arguments may include the error's own text. In the format, %m stands for `code`. */
void op_error_format(struct op_error *error, int code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Describes a failure and yields its code: return op_fail(error, -errno, "cannot read: %m"); */
#define op_fail(error, code, ...)                                                                  \
    ({                                                                                             \
        int op_fail_code = (code);                                                                 \
        op_error_format(error, op_fail_code, __VA_ARGS__);                                         \
        op_fail_code < 0 ? op_fail_code : -EIO;                                                    \
    })

#define op_fail_memory(error) op_fail(error, -ENOMEM, "out of memory")

#endif
