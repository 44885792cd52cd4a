/*
 * With --cgroup, the kernel samples only the cgroup, but it reports the forks, execs and mappings
 * of all processes, and never that one was moved. Nothing of a process outside the cgroup may be
 * opened, read or stored, and the observers never hear of it. Its mappings are only remembered, so
 * that they are at hand if it turns out to be inside, even after it has ended.
 *
 * A process enters the scope when it is sampled, or when /proc shows it inside. A fork keeps the
 * parent's scope. An exec puts it in doubt, because programs are often moved just before they
 * start.
 */
#ifndef DAEMON_MODEL_SCOPE_H
#define DAEMON_MODEL_SCOPE_H

#include "daemon/model/processes.h"

/* Marks a process that has just begun with an exec as undecided. */
void op_scope_doubt(struct op_processes *processes, struct op_process *process);
/* Remembers a mapping of a process that is not inside. */
void op_scope_defer_mapping(struct op_process *process, uint64_t time, const struct op_mmap *mmap);
/* Tells the observers, and makes the remembered mappings. It does nothing for a process inside. */
void op_scope_enter(struct op_processes *processes, struct op_process *process);
/* Tells the observers that the running process has exited, and lets go of its files. */
void op_scope_leave(struct op_processes *processes, struct op_process *process);

#endif
