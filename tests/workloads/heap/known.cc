// Does for each kind of C++'s new what known.c does for C's functions. It is also a plugin.
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "site.h"

constexpr size_t MIB = 1 << 20;
static void *volatile block;
static volatile size_t too_much = SIZE_MAX / 4;

struct Plain {
    char bytes[MIB];
};

struct alignas(512) Aligned {
    char bytes[MIB];
};

extern "C" SITE void leak_new()
{
    block = new Plain;
}

extern "C" SITE void leak_array()
{
    block = new Plain[2];
}

extern "C" SITE void leak_nothrow()
{
    block = new (std::nothrow) Plain[3];
}

extern "C" SITE void leak_aligned()
{
    block = new Aligned[4];
    if (reinterpret_cast<uintptr_t>(block) % 512)
        abort();
}

extern "C" SITE void gone_by_delete()
{
    delete static_cast<Plain *>(block = new Plain);
    delete[] static_cast<Plain *>(block = new Plain[1]);
    delete static_cast<Aligned *>(block = new Aligned);
    delete[] static_cast<Aligned *>(block = new (std::nothrow) Aligned[1]);
}

static void handle_lack_of_memory()
{
    puts("handler");
    std::set_new_handler(nullptr);
}

extern "C" int run()
{
    std::set_new_handler(handle_lack_of_memory);
    try {
        block = new char[too_much];
    } catch (const std::bad_alloc &) {
        puts("thrown");
    }
    block = new (std::nothrow) char[too_much];
    puts(block ? "block" : "null");
    leak_new();
    leak_array();
    leak_nothrow();
    leak_aligned();
    gone_by_delete();
    return 0;
}

int main()
{
    return run();
}
