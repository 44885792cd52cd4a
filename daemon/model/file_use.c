#include "daemon/model/file_use.h"

#include <time.h>

/* A file that is mapped again is checked for a change, but no more often than this. */
#define CHANGE_CHECK_INTERVAL (20 * OP_MILLISECOND)
/* The kernel does not report munmap, so an unloaded library stays open until the next sweep.
 * One that is installed on the root file system is in nobody's way, and waits for a full one. */
#define SWEEP_INTERVAL (3 * OP_SECOND / 2)
#define FULL_SWEEP_INTERVAL (120 * OP_SECOND)
/* An unchanged file keeps its image, and its watch, for this long after it was last mapped. */
#define RECENT_TIME (120 * OP_SECOND)
/* Such a file is not opened for a run that is shorter than this, unless it is sampled. */
#define SHORT_RUN (50 * OP_MILLISECOND)
/* The files that are kept so. Past it the oldest goes, and is examined anew if it comes back. */
#define RECENT_LIMIT 1024

static struct op_file_place place_of(const struct op_mapping *mapping)
{
    return (struct op_file_place){mapping->pid, mapping->start, mapping->end};
}

static void forget_recent(struct op_images *images, struct op_image *image)
{
    TAILQ_REMOVE(&images->recent, image, recent_link);
    images->recent_count--;
    image->last_mapped = 0;
    op_file_expect_again(image->file, false);
    op_shared_release(image);
}

static void note_recent(struct op_images *images, struct op_image *image, uint64_t time)
{
    if (image->last_mapped) {
        TAILQ_REMOVE(&images->recent, image, recent_link);
    } else {
        op_shared_retain(image);
        op_file_expect_again(image->file, true);
        images->recent_count++;
    }
    image->last_mapped = time;
    TAILQ_INSERT_TAIL(&images->recent, image, recent_link);
    if (images->recent_count > RECENT_LIMIT)
        forget_recent(images, TAILQ_FIRST(&images->recent));
}

void op_images_forget_recent(struct op_images *images)
{
    while (images->recent_count)
        forget_recent(images, TAILQ_FIRST(&images->recent));
}

static void end_use(struct op_shared *use)
{
    struct op_mapping *mapping = (void *)((char *)use - offsetof(struct op_mapping, use));
    struct op_image *image = mapping->image;
    TAILQ_REMOVE(&image->in_use, mapping, link);
    if (TAILQ_EMPTY(&image->in_use)) {
        LIST_REMOVE(image, link);
        op_file_unmapped(image->file);
    }
    op_shared_release(mapping);
}

void op_images_use(struct op_range_map *files, uint64_t start, uint64_t end,
                   struct op_mapping *mapping, uint64_t time)
{
    struct op_image *image = mapping ? mapping->image : NULL;
    if (!image || !image->file) {
        if (image && time && !strcmp(image->path, "anon")) /* Generated code will follow. */
            image->owner->last_urgent = time;
        op_range_map_put(files, start, end, NULL);
        return;
    }
    bool is_new = TAILQ_EMPTY(&image->in_use), was_used = image->was_used;
    if (is_new)
        LIST_INSERT_HEAD(&image->owner->in_use, image, link);
    TAILQ_INSERT_TAIL(&image->in_use, mapping, link);
    image->was_used = true;
    op_shared_retain(mapping);
    mapping->use = (struct op_shared){1, end_use};
    op_range_map_put(files, start, end, &mapping->use);
    op_shared_release(&mapping->use);

    /* A recording's files are in no hurry, and are opened when their names are ordered. */
    if (!image->owner->options.live)
        return;
    if (time)
        note_recent(image->owner, image, time);
    if (!is_new && time <= image->last_check + CHANGE_CHECK_INTERVAL)
        return;
    image->last_check = time;
    bool is_urgent = op_file_examine(image->file, place_of(mapping), time ?: UINT64_MAX);
    /* A program that is seen for the first time either has set off the alarm, or is likely to stay.
     */
    if (is_urgent && is_new && time && (was_used || !mapping->is_program))
        image->owner->last_urgent = time;
}

void op_mapping_need_file(struct op_mapping *mapping, enum op_file_part part, uint32_t pid)
{
    mapping->pid = pid; /* The process that made it may have ended, and left it to a child. */
    if (mapping->image->file && mapping->image->owner->options.live)
        op_file_need(mapping->image->file, part, place_of(mapping));
}

/* Returns 0 if the process has ended. */
static uint64_t cpu_time_of(uint32_t pid)
{
    clockid_t clock;
    struct timespec time;
    return clock_getcpuclockid((pid_t)pid, &clock) || clock_gettime(clock, &time)
               ? 0
               : op_nanoseconds(time);
}

/* As long as one process has the file, holding it is harmless, so only the oldest is looked at. */
static void check_unloaded(struct op_image *image)
{
    const struct op_mapping *mapping = TAILQ_FIRST(&image->in_use);
    if (mapping->is_program) /* A program cannot be unloaded. */
        return;
    uint64_t cpu_time;
    while (!(cpu_time = cpu_time_of(mapping->pid)) && TAILQ_NEXT(mapping, link))
        mapping = TAILQ_NEXT(mapping, link);
    if (cpu_time && cpu_time == image->checked_cpu_time) /* The process has not run. */
        return;
    image->checked_cpu_time = cpu_time;
    op_file_check_unloaded(image->file, place_of(mapping));
}

/* Ends the opener's deferral, if a process still maps the file. Returns whether one does. */
static bool hold_if_mapped(struct op_image *image)
{
    const struct op_mapping *mapping = TAILQ_LAST(&image->in_use, op_mapping_list);
    if (mapping)
        op_file_need(image->file, OP_PART_NOTHING, place_of(mapping));
    return mapping;
}

uint64_t op_images_hold_mapped(struct op_images *images, uint64_t now)
{
    uint64_t next_call = UINT64_MAX;
    for (struct op_image *image = TAILQ_LAST(&images->recent, op_image_queue);
         image && image->last_mapped >= images->held_until;
         image = TAILQ_PREV(image, op_image_queue, recent_link)) {
        if (image->last_mapped + SHORT_RUN < now)
            hold_if_mapped(image);
        else if (!TAILQ_EMPTY(&image->in_use) && next_call == UINT64_MAX)
            next_call = image->last_mapped + SHORT_RUN + 1;
    }
    images->held_until = now - OP_MIN(now, SHORT_RUN);
    return next_call;
}

static void sweep_recent(struct op_images *images, uint64_t now)
{
    for (struct op_image *image = TAILQ_FIRST(&images->recent), *next; image; image = next) {
        next = TAILQ_NEXT(image, recent_link);
        bool is_mapped = hold_if_mapped(image);
        if (image->last_mapped + RECENT_TIME < now ||
            (!is_mapped && op_file_watch_state(image->file, now) != OP_WATCH_QUIET))
            forget_recent(images, image);
    }
}

void op_images_sweep(struct op_images *images, uint64_t now)
{
    if (!images->options.live || now < images->next_sweep)
        return;
    images->next_sweep = now + SWEEP_INTERVAL;
    sweep_recent(images, now);
    bool is_full = now >= images->next_full_sweep;
    if (is_full)
        images->next_full_sweep = now + FULL_SWEEP_INTERVAL;
    for (struct op_image *image = LIST_FIRST(&images->in_use); image;
         image = LIST_NEXT(image, link)) {
        if (!image->file->unloaded && (is_full || !image->file->is_installed))
            check_unloaded(image);
    }
}
