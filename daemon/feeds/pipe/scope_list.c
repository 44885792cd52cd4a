#include "daemon/feeds/pipe/scope_list.h"

static void on_process(void *context, const struct op_process_news *news)
{
    struct op_scope_list *list = context;
    pthread_mutex_lock(&list->lock);
    if (news->what == OP_PROCESS_EXIT)
        op_table_remove(&list->pids, news->pid, 0);
    else
        op_table_put(&list->pids, news->pid, 0, 1);
    pthread_mutex_unlock(&list->lock);
}

int op_scope_list_start(struct op_scope_list *list, struct op_observers *observers)
{
    *list = (struct op_scope_list){.lock = PTHREAD_MUTEX_INITIALIZER};
    return op_observers_add(observers,
                            &(struct op_observer){.context = list, .process = on_process});
}

void op_scope_list_free(struct op_scope_list *list)
{
    op_table_free(&list->pids);
}

static bool is_listed(struct op_scope_list *list, uint32_t pid)
{
    pthread_mutex_lock(&list->lock);
    bool listed = op_table_get(&list->pids, pid, 0);
    pthread_mutex_unlock(&list->lock);
    return listed;
}

bool op_scope_list_has(struct op_scope_list *list, struct op_batcher *batcher, uint32_t pid)
{
    if (is_listed(list, pid))
        return true;
    op_batcher_flush(batcher);
    op_inbox_request_and_wait(batcher->inbox, OP_REQUEST_CATCH_UP);
    return is_listed(list, pid);
}
