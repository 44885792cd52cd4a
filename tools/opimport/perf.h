/* Imports a perf.data file by feeding its records to a collector. Failures are fatal. */
#ifndef TOOLS_OPIMPORT_PERF_H
#define TOOLS_OPIMPORT_PERF_H

#include "tools/opimport/perf_file.h"

/*
 * Writes segments into `folder`, and returns the number of samples. `end_time` counts from 1970,
 * and dates a recording that has no clock data. `path` is for messages.
 */
uint64_t op_import_perf(struct op_perf_file *file, const char *path, uint64_t end_time, int folder);

#endif
