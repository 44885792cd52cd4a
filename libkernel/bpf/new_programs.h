/*
 * Wakes the collector when a program starts whose file was made or changed lately, since such a
 * file may be deleted a millisecond later. The start of any other program wakes nobody.
 */
#ifndef LIBKERNEL_BPF_NEW_PROGRAMS_H
#define LIBKERNEL_BPF_NEW_PROGRAMS_H

#include <stdint.h>

struct op_new_programs;

/* A file is new for `age` nanoseconds, or some seconds more. Returns NULL if BPF cannot be used. */
struct op_new_programs *op_new_programs_open(uint64_t age);
/* It takes NULL. */
void op_new_programs_close(struct op_new_programs *programs);

/* Returns a descriptor for poll(), which is readable once a new program has started. */
int op_new_programs_fd(const struct op_new_programs *programs);
/* Makes the descriptor unreadable again. Call it before each drain, which also keeps the age true.
 */
void op_new_programs_clear(struct op_new_programs *programs);

#endif
