/* Spells the JVM's signatures as HotSpot's own perf maps do, so that both give the same rows. */
#ifndef LIBUTIL_JAVA_NAME_H
#define LIBUTIL_JAVA_NAME_H

#include "libutil/buffer.h"

/* Appends "int a.B.f(long[])" for "La/B;", "f" and "([J)I". */
void op_java_method_name(struct op_buffer *out, const char *class_signature, const char *name,
                         const char *signature);
/* Appends "a/B.java" for "La/B$C;" and "B.java": the path below a source root. */
void op_java_source_path(struct op_buffer *out, const char *class_signature, const char *file);

#endif
