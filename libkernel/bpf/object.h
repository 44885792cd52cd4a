/* Opens and loads the BPF objects that are embedded in this library. Only a build with BPF has it.
 */
#ifndef LIBKERNEL_BPF_OBJECT_H
#define LIBKERNEL_BPF_OBJECT_H

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include "libkernel/bpf/settings.h"

/* Defines NAME_start and NAME_end around the object that was compiled from NAME.bpf.c. */
#define OP_BPF_EMBED(name)                                                                         \
    __asm__(".pushsection .rodata\n"                                                               \
            ".balign 8\n" #name "_start: .incbin \"libkernel/bpf/" #name ".bpf.o\"\n" #name        \
            "_end:\n"                                                                              \
            ".popsection");                                                                        \
    extern const char name##_start[] __attribute__((visibility("hidden")));                        \
    extern const char name##_end[] __attribute__((visibility("hidden")))

/* Returns NULL, with errno set, on failure. Free the result with bpf_object__close(). */
struct bpf_object *op_bpf_object_open(const char *name, const char *start, const char *end);
/* Sets the programs' constants, with the daemon's PID namespace, and loads them. */
int op_bpf_object_load(struct bpf_object *object, struct op_bpf_settings settings);

#endif
