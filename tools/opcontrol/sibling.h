/* Runs another of our commands. */
#ifndef TOOLS_OPCONTROL_SIBLING_H
#define TOOLS_OPCONTROL_SIBLING_H

/*
 * Runs the command that `arguments` begins with, and waits for it. A copy beside our own program
 * is preferred to one on PATH, so that a build never runs an installed version. If the command
 * fails, it has printed why, and we exit with its status.
 */
void op_run_sibling(char *const *arguments);

#endif
