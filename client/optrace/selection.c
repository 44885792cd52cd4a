#include "client/optrace/selection.h"

#include "client/optrace/system.h"

struct span {
    const char *start, *end;
};

/* Matches one character against the start of `glob`. Returns the rest of the glob, or NULL. */
static const char *match_character(struct span glob, char character)
{
    const char *next = glob.start;
    if (*next == '[') {
        bool negated = next + 1 < glob.end && (next[1] == '!' || next[1] == '^');
        bool found = false;
        const char *first = next + 1 + negated;
        for (next = first; next < glob.end && (*next != ']' || next == first); next++) {
            char low = *next;
            if (glob.end - next > 2 && next[1] == '-' && next[2] != ']')
                next += 2;
            found |= low <= character && character <= *next;
        }
        if (next < glob.end)
            return found != negated ? next + 1 : NULL;
    }
    return *glob.start == '?' || *glob.start == character ? glob.start + 1 : NULL;
}

static bool match(struct span glob, struct span text)
{
    const char *after_star = NULL, *retry = NULL;
    while (text.start < text.end) {
        if (glob.start < glob.end && *glob.start == '*') {
            after_star = ++glob.start;
            retry = text.start;
            continue;
        }
        const char *rest = glob.start < glob.end ? match_character(glob, *text.start) : NULL;
        if (!rest && !after_star)
            return false;
        glob.start = rest ? rest : after_star;
        text.start = rest ? text.start + 1 : ++retry;
    }
    while (glob.start < glob.end && *glob.start == '*')
        glob.start++;
    return glob.start == glob.end;
}

/* Returns `text` up to the first `mark`, or all of it. */
static struct span before(const char *text, const char *mark)
{
    const char *end = text;
    while (*end && !op_after(end, mark))
        end++;
    return (struct span){text, end};
}

static struct span whole(const char *text)
{
    return (struct span){text, text + op_length(text)};
}

static bool match_library(const char *glob, const char *library)
{
    struct span name = whole(op_base_name(glob));
    return match(name, whole(library)) || match(name, before(library, ".so"));
}

static bool glob_matches(const char *glob, const char *function, const char *library)
{
    struct span head = before(glob, "@");
    if (*head.end)
        return (head.end == glob || match(head, whole(function))) &&
               (!head.end[1] || match_library(head.end + 1, library));
    bool may_be_library = op_after(glob, "lib") || *before(glob, ".so").end;
    return match(head, whole(function)) || (may_be_library && match_library(glob, library));
}

bool op_globs_match(const char *globs, const char *function, const char *library)
{
    for (; *globs; globs += op_length(globs) + 1) {
        if (glob_matches(globs, function, library))
            return true;
    }
    return false;
}

/* Looks for the function, without its leading underscores, among NUL-ended words. */
static bool is_among(const char *words, const char *function)
{
    while (*function == '_')
        function++;
    for (; *words; words += op_length(words) + 1) {
        if (op_same(words, function))
            return true;
    }
    return false;
}

enum op_trace_hazard op_hazard_by_name(const char *function)
{
    if (is_among("setjmp\0sigsetjmp\0getcontext\0swapcontext\0vfork\0", function))
        return OP_TRACE_RETURNS_TWICE;
    if (is_among("libc_start_main\0exit\0Exit\0quick_exit\0abort\0pthread_exit\0thrd_exit\0"
                 "longjmp\0siglongjmp\0longjmp_chk\0setcontext\0assert_fail\0stack_chk_fail\0"
                 "cxa_throw\0cxa_rethrow\0pthread_unwind_next\0Unwind_Resume\0"
                 "Unwind_RaiseException\0Unwind_Resume_or_Rethrow\0Unwind_ForcedUnwind\0",
                 function))
        return OP_TRACE_NEVER_RETURNS;
    if (is_among("dlopen\0dlmopen\0dlsym\0dlvsym\0dl_iterate_phdr\0backtrace\0unw_backtrace\0"
                 "Unwind_Backtrace\0mcount\0fentry__\0",
                 function))
        return OP_TRACE_READS_CALLER;
    return OP_TRACE_SAFE;
}

bool op_must_be_hooked(const char *function, enum op_trace_mode mode)
{
    /* A child that shares the thread's memory must not be the one to claim the thread's area. */
    if (is_among("vfork\0clone\0", function))
        return true;
    /* After a tail call from a timed function, these have to be given their true caller back. */
    return mode != OP_TRACE_COUNT && op_hazard_by_name(function) == OP_TRACE_READS_CALLER;
}

bool op_is_allocator(const char *function)
{
    return is_among("malloc\0calloc\0realloc\0free\0memalign\0posix_memalign\0aligned_alloc\0",
                    function);
}
