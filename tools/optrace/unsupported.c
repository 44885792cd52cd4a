/* This is all of optrace on a machine whose code the call tracer cannot redirect. */
#include <stdio.h>

int main(void)
{
    fputs("optrace: calls can be traced only on x86-64; to count those of one function here, run "
          "operf --events uprobe:FILE:FUNCTION as root\n",
          stderr);
    return 1;
}
