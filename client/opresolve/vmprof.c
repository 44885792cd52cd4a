/* vmprof profiles, named through the resolver's public calls. */
#include "client/opresolve/resolver.h"

#include <limits.h>

#include "libruntime/vmprof/append.h"

struct place {
    char function[PATH_MAX], file[PATH_MAX];
    unsigned line;
};

/* On the heap: a VM may call from a small stack. */
struct naming {
    struct opresolve *resolver;
    struct place given, before;
};

static int look_up(struct opresolve *resolver, uint64_t address, struct place *place)
{
    int result = opresolve_address(resolver, (const void *)(uintptr_t)address, OPRESOLVE_OUTERMOST,
                                   place->function, sizeof place->function, place->file,
                                   sizeof place->file, &place->line);
    return result < 0 && result != -ENOENT ? result : 0;
}

/* A frame is its function's start with bit 0 set. The start itself may have been even or odd. */
static int name_frame(void *context, uint64_t address, struct op_vmprof_name *name)
{
    struct naming *naming = context;
    int status = look_up(naming->resolver, address, &naming->given)
                     ?: look_up(naming->resolver, address & ~UINT64_C(1), &naming->before);
    const struct place *place = &naming->given;
    if (*place->function && !strcmp(place->function, naming->before.function))
        place = &naming->before;
    *name = (struct op_vmprof_name){place->function, place->file, place->line};
    return status;
}

int opresolve_vmprof_append(struct opresolve *resolver, int fd)
{
    if (!resolver)
        return -EINVAL;
    struct naming *naming = calloc(1, sizeof *naming);
    if (!naming)
        return -ENOMEM;
    naming->resolver = resolver;
    int result = op_vmprof_append_symbols(fd, name_frame, naming, NULL, NULL);
    free(naming);
    return result;
}

int opresolve_vmprof_unnamed(int fd, int (*visit)(uint64_t code_id, void *context), void *context)
{
    if (!visit)
        return -EINVAL;
    struct op_vmprof profile;
    struct op_vmprof_ids ids = {0};
    int status = op_vmprof_load(fd, &profile, NULL)
                     ?: op_vmprof_unnamed(&profile, OP_VMPROF_FRAME_CODE, &ids);
    op_vmprof_free(&profile);
    for (size_t i = 0; !status && i < ids.count; i++)
        status = visit(ids.items[i], context);
    OP_ARRAY_FREE(&ids);
    return status;
}
