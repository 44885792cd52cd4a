/* Tests samples against a specification. Each test returns the key that refuses, or OP_PASSES. */
#ifndef LIBQUERY_FILTER_H
#define LIBQUERY_FILTER_H

#include "libquery/spec.h"
#include "libsession/read/profile.h"

#define OP_PASSES OP_SPEC_FILTERS

enum op_spec_key op_filter_run(const struct op_spec *spec, const struct op_run_info *run);
/* This includes the tests of the run. */
enum op_spec_key op_filter_thread(const struct op_spec *spec, const struct op_run_info *run,
                                  const struct op_profile_thread *thread);
enum op_spec_key op_filter_event(const struct op_spec *spec, const struct op_event_info *event);
enum op_spec_key op_filter_state(const struct op_spec *spec, enum op_sample_state state);
enum op_spec_key op_filter_image(const struct op_spec *spec, const char *app, const char *image);
enum op_spec_key op_filter_symbol(const struct op_spec *spec, const char *name,
                                  const char *raw_name);

/* Tells whether the key was left out, or has a range that holds the number. */
bool op_filter_allows(const struct op_spec *spec, enum op_spec_key key, uint64_t number);
/* Tells whether one of the key's values is `text`, or a glob that matches it. */
bool op_filter_lists(const struct op_spec *spec, enum op_spec_key key, const char *text);
/* Tells whether one of the key's values names a function, with or without its parameters. */
bool op_filter_lists_function(const struct op_spec *spec, enum op_spec_key key, const char *name,
                              const char *raw_name);
/* Returns the last part of a file's path. What is no path, such as "anon (...)", stays whole. */
const char *op_short_name(const char *path);

#endif
