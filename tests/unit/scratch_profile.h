/* A profile folder that a test fills, and a flat list of what a reader finds in it. */
#ifndef TESTS_UNIT_SCRATCH_PROFILE_H
#define TESTS_UNIT_SCRATCH_PROFILE_H

#include "tests/unit/unit.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "libsession/format/frame.h"
#include "libsession/read/profile.h"

struct scratch_profile {
    char path[64];
    int folder;
};

static inline struct scratch_profile scratch_create(void)
{
    struct scratch_profile scratch = {.path = "/tmp/oprofiled-test-XXXXXX"};
    assert_non_null(mkdtemp(scratch.path));
    scratch.folder = open(scratch.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return scratch;
}

static inline void scratch_remove(struct scratch_profile *scratch)
{
    struct op_segment_names names = {0};
    op_segments_list(scratch->folder, &names);
    for (size_t i = 0; i < names.count; i++)
        unlinkat(scratch->folder, names.items[i].text, 0);
    OP_ARRAY_FREE(&names);
    close(scratch->folder);
    assert_int_equal(rmdir(scratch->path), 0);
}

struct found_count {
    uint64_t time;
    uint32_t thread, cpu, event;
    struct op_profile_count count;
};

struct findings {
    struct op_profile *profile;
    struct op_profile_summary summary;
    OP_ARRAY(struct found_count) counts;
    uint64_t samples;
    unsigned warnings;
};

static inline int keep_group(void *context, const struct op_profile_group *group)
{
    struct findings *findings = context;
    for (size_t i = 0; i < group->count; i++) {
        struct found_count *found = OP_ARRAY_PUSH(&findings->counts);
        if (!found)
            return -ENOMEM;
        *found = (struct found_count){group->time, group->thread, group->cpu, group->event,
                                      group->counts[i]};
        findings->samples += group->counts[i].samples;
    }
    return 0;
}

static inline void keep_warning(void *context, const char *text)
{
    assert_non_null(strstr(text, OP_SEGMENT_SUFFIX));
    ((struct findings *)context)->warnings++;
}

static inline int try_reading(const char *path, uint64_t since, uint64_t until,
                              struct findings *findings)
{
    *findings = (struct findings){.profile = op_profile_create(OP_KEEP_ADDRESSES)};
    struct op_profile_visitor visitor = {.since = since,
                                         .until = until,
                                         .context = findings,
                                         .group = keep_group,
                                         .warning = keep_warning};
    return findings->profile
               ? op_profile_read(findings->profile, path, &visitor, &findings->summary, NULL)
               : -ENOMEM;
}

static inline struct findings read_profile(const char *path, uint64_t since, uint64_t until)
{
    struct findings findings;
    assert_int_equal(try_reading(path, since, until, &findings), 0);
    return findings;
}

static inline void findings_free(struct findings *findings)
{
    op_profile_destroy(findings->profile);
    OP_ARRAY_FREE(&findings->counts);
}

static inline const struct op_profile_symbol *leaf_of(const struct findings *findings,
                                                      uint32_t stack)
{
    const struct op_profile *profile = findings->profile;
    return &profile->symbols
                .items[profile->frames.items[profile->stacks.items[stack].frame].symbol];
}

/* The samples whose leaf's name begins with `name`, in one process or, for 0, in all. */
static inline uint64_t samples_in(const struct findings *findings, uint32_t pid, const char *name)
{
    uint64_t samples = 0;
    for (size_t i = 0; i < findings->counts.count; i++) {
        const struct found_count *found = &findings->counts.items[i];
        if ((!pid || findings->profile->threads.items[found->thread].pid == pid) &&
            !strncmp(leaf_of(findings, found->count.stack)->name, name, strlen(name)))
            samples += found->count.samples;
    }
    return samples;
}

#endif
