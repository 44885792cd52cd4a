# One file serves glibc's programs and musl's, so it names no C library and no symbol version. Before
# glibc 2.34 dlsym() is in libdl, a name that later ones and musl still answer to.
if HOST_X86_64
pkglib_LTLIBRARIES += lib/libopheap.la
lib_libopheap_la_CFLAGS = $(NO_LIBC_CFLAGS) -fno-builtin -ftls-model=initial-exec -fasynchronous-unwind-tables
# These come last, as a distribution's CFLAGS ask for checks that only glibc has.
client/opheap/lib_libopheap_la-%.lo: override CFLAGS += -O2 -fno-stack-protector -U_FORTIFY_SOURCE \
	-fno-omit-frame-pointer -momit-leaf-frame-pointer -falign-functions=64
lib_libopheap_la_LDFLAGS = -module -avoid-version -shared -Wc,-nostdlib -Wl,-z,now,-z,nodelete \
	-Wl,--no-as-needed,-l:libdl.so.2,--as-needed
lib_libopheap_la_SOURCES = \
	client/opheap/malloc.c client/opheap/malloc.h \
	client/opheap/new.c \
	client/opheap/report.h \
	client/opheap/sampler.c client/opheap/sampler.h \
	client/opheap/sites.c client/opheap/sites.h

check_PROGRAMS += tests/unit/client/opheap_test
tests_unit_client_opheap_test_LDADD = $(CMOCKA_LIBS)
tests_unit_client_opheap_test_SOURCES = tests/unit/client/opheap_test.c client/opheap/sites.c
endif
