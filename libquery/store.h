/* A query holds what the selections of one report share: the profile that has been read so far, the
 * function of each frame, and the binaries that were opened for source lines. Its selections use
 * the same ids for stacks and functions, so they can be compared. */
#ifndef LIBQUERY_STORE_H
#define LIBQUERY_STORE_H

#include "libimage/elf/demangle.h"
#include "libsession/read/profile.h"
#include "libutil/intern.h"

/* This decides which symbols count as one function. A generated function's compilations always do.
 */
enum op_identity {
    OP_SAME_PATH,    /* one name in every version of a file; its static namesakes stay apart */
    OP_SAME_ADDRESS, /* one address in one version of a file */
    OP_SAME_NAME,    /* one readable name in files of one base name: this survives a rebuild */
};

enum op_split {
    OP_SPLIT_NONE,
    OP_SPLIT_CPU,
    OP_SPLIT_TGID,
    OP_SPLIT_TID
};

/* This decides which inlined functions are frames of their own. */
enum op_inlining {
    OP_INLINE_NONE,
    OP_INLINE_STORED, /* only those that the recorder stored as frames, which no address leads to */
    OP_INLINE_ALL,    /* also those in debug information and in the line tables of ranges */
};

struct op_query_options {
    enum op_frame_choice frames;
    enum op_inlining inlining;
    enum op_profile_detail detail;
    enum op_demangling demangling;
    enum op_identity identity;
    enum op_split split;     /* a column for each of these, as well as for each event */
    bool merge_unit_masks;   /* events that differ only in that are one */
    bool stored_names;       /* do not look for better ones in debug files */
    bool no_flush;           /* do not ask a running daemon for its latest samples */
    bool merge_compilations; /* a generated function's address, size and code will not be used */
    struct op_read_method method;
    void *context;
    void (*warning)(void *context, const char *text);                       /* optional; one line */
    void (*progress)(void *context, size_t segments_done, size_t segments); /* optional */
};

/* A function's strings last as long as the query. */
struct op_function {
    const char *name;  /* readable, but anyone's text: escape it */
    const char *image; /* a path, or a stand-in such as "[jit]" */
    enum op_code_kind kind;
    bool named;             /* false for "FILE+0xSTART" and for an image's path */
    uint32_t symbol;        /* the profile's, of the first version or compilation met */
    uint64_t address, size; /* likewise; 0 if unknown */
    const char *raw_name;
};

struct op_query {
    struct op_query_options options;
    struct op_profile *profile;
    OP_ARRAY(struct op_function) functions;
    OP_ARRAY(uint32_t) frame_functions; /* by the profile's frame */
    struct op_intern groups;            /* one copy of each, so that their pointers compare */
    OP_ARRAY(uint32_t) inlined_frames;  /* private: chains of frames plus one, each ended by 0 */
    struct op_table inlined_chains; /* private: (symbol, address) to its chain's place plus one */
    struct op_naming *naming;       /* private */
    struct op_binaries *binaries;   /* private */
};

/* Returns the innermost function of a stack, which must not be 0. */
static inline uint32_t op_query_leaf(const struct op_query *query, uint32_t stack)
{
    return query->frame_functions.items[query->profile->stacks.items[stack].frame];
}

/* Returns the stack without the inlined functions at its innermost end. */
static inline uint32_t op_query_skip_inlined(const struct op_query *query, uint32_t stack)
{
    const struct op_profile *profile = query->profile;
    for (; profile->stacks.items[stack].caller; stack = profile->stacks.items[stack].caller) {
        const struct op_profile_frame *frame =
            &profile->frames.items[profile->stacks.items[stack].frame];
        if (!frame->inlined && !profile->symbols.items[frame->symbol].inlined)
            break;
    }
    return stack;
}

/* Returns the one copy of a string that the query and its profile share, or NULL for lack of
 * memory. */
const char *op_query_string(struct op_query *query, const char *text);

static inline void op_query_warn(const struct op_query *query, const char *text)
{
    if (query->options.warning)
        query->options.warning(query->options.context, text);
}

#endif
