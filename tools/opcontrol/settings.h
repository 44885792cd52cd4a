/* What opcontrol remembers between calls, in ~/.oprofile/daemonrc, and passes to the daemon. */
#ifndef TOOLS_OPCONTROL_SETTINGS_H
#define TOOLS_OPCONTROL_SETTINGS_H

#include <stdbool.h>
#include <stdio.h>

#include "libutil/array.h"
#include "libutil/buffer.h"

enum op_setting {
    OP_SETTING_SESSION_DIR,
    OP_SETTING_EVENTS,
    OP_SETTING_FREQUENCY,
    OP_SETTING_CALLGRAPH,
    OP_SETTING_VMLINUX, /* a path, or "none" */
    OP_SETTING_KERNEL_RANGE,
    OP_SETTING_IMAGES,
    OP_SETTING_MAX_SIZE,
    OP_SETTING_MAX_AGE,
    OP_SETTING_THIN_AFTER,
    OP_SETTING_IPC_GROUP,
    OP_SETTING_READ_GROUP,
    OP_SETTING_VERBOSE, /* for one start only */
    OP_SETTING_COUNT
};

/* All zeroes is the defaults. Every failure here is fatal. */
struct op_settings {
    char *values[OP_SETTING_COUNT]; /* NULL for the default */
};

void op_settings_free(struct op_settings *settings);
/* Copies the value. NULL and "" mean the default. */
void op_settings_set(struct op_settings *settings, enum op_setting setting, const char *value);
/* Adds to a comma list. */
void op_settings_append(struct op_settings *settings, enum op_setting setting, const char *value);
/* Whether a daemon would record differently. The directory and the verbosity do not count. */
bool op_settings_differ(const struct op_settings *a, const struct op_settings *b);

/* Takes in a file's text, which it changes. Returns 0, or the number of the first bad line. */
size_t op_settings_parse(struct op_settings *settings, struct op_buffer *text);
void op_settings_load(struct op_settings *settings);
/* Returns 0, or prints a notice and returns a negative errno. */
int op_settings_save(const struct op_settings *settings);
void op_settings_print(const struct op_settings *settings, FILE *output);

/* Runs oprofiled with the settings and `extra_flag`, if any. */
void op_settings_run_daemon(const struct op_settings *settings, const char *extra_flag);

#endif
