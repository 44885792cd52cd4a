#include "daemon/model/observer.h"

int op_observers_add(struct op_observers *observers, const struct op_observer *observer)
{
    return OP_ARRAY_APPEND(&observers->list, *observer);
}

void op_notify_process(const struct op_observers *observers, struct op_process_news news)
{
    for (size_t i = 0; i < observers->list.count; i++) {
        const struct op_observer *observer = &observers->list.items[i];
        if (observer->process)
            observer->process(observer->context, &news);
    }
}

void op_notify_mapping(const struct op_observers *observers, uint32_t pid, uint64_t time,
                       const struct op_mmap *mapping)
{
    for (size_t i = 0; i < observers->list.count; i++) {
        const struct op_observer *observer = &observers->list.items[i];
        if (observer->mapping)
            observer->mapping(observer->context, pid, time, mapping);
    }
}

void op_notify_miss(const struct op_observers *observers, uint32_t pid, uint64_t address,
                    uint64_t time)
{
    for (size_t i = 0; i < observers->list.count; i++) {
        const struct op_observer *observer = &observers->list.items[i];
        if (observer->miss)
            observer->miss(observer->context, pid, address, time);
    }
}

void op_notify_slice(const struct op_observers *observers, bool has_samples)
{
    for (size_t i = 0; i < observers->list.count; i++) {
        const struct op_observer *observer = &observers->list.items[i];
        if (observer->slice)
            observer->slice(observer->context, has_samples);
    }
}
