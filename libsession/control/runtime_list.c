#include "libsession/control/runtime_list.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>

#include "libsession/control/entry.h"
#include "libsession/control/layout.h"
#include "libutil/array.h"
#include "libutil/io.h"

static json_t *group_as_json(const struct op_runtime_group *group)
{
    json_t *pids = json_array();
    for (size_t i = 0; i < OP_MIN(group->processes, OP_COUNT_OF(group->pids)); i++)
        json_array_append_new(pids, json_integer(group->pids[i]));
    return json_pack("{ss ss ss? ss sb ss? sI so}", "runtime", group->language, "name",
                     group->title, "version", *group->version ? group->version : NULL, "program",
                     group->program, "followed", !*group->reason, "reason",
                     *group->reason ? group->reason : NULL, "processes",
                     (json_int_t)group->processes, "pids", pids);
}

static json_t *pack(json_t *groups, json_t *unlisted)
{
    return json_pack("{so so}", "runtimes", groups, "runtimes_unlisted", unlisted);
}

bool op_runtime_lists_are_equal(const struct op_runtimes_status *a,
                                const struct op_runtimes_status *b)
{
    return a->count == b->count && a->unlisted == b->unlisted &&
           !memcmp(a->groups, b->groups, a->count * sizeof *a->groups);
}

int op_runtime_list_write(int samples, const struct op_runtimes_status *runtimes)
{
    if (!runtimes->count)
        return op_entry_remove(samples, OP_RUNTIMES_NAME);
    json_t *groups = json_array();
    for (size_t i = 0; i < runtimes->count; i++)
        json_array_append_new(groups, group_as_json(&runtimes->groups[i]));
    json_t *root = pack(groups, json_integer((json_int_t)runtimes->unlisted));
    char *text = json_dumps(root, 0);
    int status = text ? op_entry_publish(samples, OP_RUNTIMES_NAME, text, strlen(text)) : -ENOMEM;
    json_decref(root);
    free(text);
    return status;
}

json_t *op_runtime_list_read(int session_dir)
{
    int fd = op_entry_open(session_dir, OP_SAMPLES_NAME "/" OP_RUNTIMES_NAME, O_RDONLY);
    if (fd == -EACCES)
        return pack(json_null(), json_null());
    json_t *root = fd < 0 ? NULL : json_loadfd(fd, 0, NULL);
    op_close(&fd);
    return root ?: pack(json_array(), json_integer(0));
}
