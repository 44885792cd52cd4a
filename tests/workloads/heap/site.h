#ifndef TESTS_WORKLOADS_HEAP_SITE_H
#define TESTS_WORKLOADS_HEAP_SITE_H

/* Such a function keeps its name and its frame, even if another has the same code. */
#ifdef __clang__
#define SITE __attribute__((noinline, disable_tail_calls))
#else
#define SITE __attribute__((noipa, optimize("no-optimize-sibling-calls", "no-omit-frame-pointer")))
#endif

#endif
