/* Finds members of the kernel's structures in its BTF. Only a build with BPF has it. */
#ifndef LIBKERNEL_BPF_KERNEL_FIELDS_H
#define LIBKERNEL_BPF_KERNEL_FIELDS_H

#include <stddef.h>
#include <stdint.h>

#define OP_KERNEL_BTF "/sys/kernel/btf/vmlinux"

struct op_kernel_field {
    const char *structure;
    const char *member; /* NULL asks for the structure's size. It is not sought in nested ones. */
    uint32_t *bytes;    /* gets the offset or the size */
};

/* Returns 0 if all were found, -ESRCH if one does not exist, or another negative errno. */
int op_kernel_fields_find(const char *btf_path, const struct op_kernel_field *fields, size_t count);

#endif
