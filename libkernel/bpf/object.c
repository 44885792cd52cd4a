#include "libkernel/bpf/object.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

struct bpf_object *op_bpf_object_open(const char *name, const char *start, const char *end)
{
    /* libbpf prints the verifier's log, which only helps someone who works on the program. */
    if (!getenv("OP_BPF_LOG"))
        libbpf_set_print(NULL);
    struct bpf_object_open_opts options = {.sz = sizeof options, .object_name = name};
    return bpf_object__open_mem(start, (size_t)(end - start), &options);
}

int op_bpf_object_load(struct bpf_object *object, struct op_bpf_settings settings)
{
    struct stat pid_namespace = {.st_ino = OP_BPF_INITIAL_PID_NAMESPACE};
    stat("/proc/self/ns/pid", &pid_namespace); /* a kernel without namespaces has only the first */
    settings.pid_namespace = (uint32_t)pid_namespace.st_ino;
    struct bpf_map *constants = bpf_object__find_map_by_name(object, ".rodata");
    int status =
        constants ? bpf_map__set_initial_value(constants, &settings, sizeof settings) : -ENOENT;
    if (!status)
        status = bpf_object__load(object);
    /* The verifier refuses with EACCES, and a missing privilege is EPERM. */
    return status == -EACCES ? -EINVAL : status;
}
