/* A C program that loads a C++ plugin, and with it the C++ runtime. */
#include <dlfcn.h>

int main(int argc, char **argv)
{
    int (*run)(void) = dlsym(dlopen(argv[argc - 1], RTLD_NOW | RTLD_LOCAL), "run");
    return run();
}
