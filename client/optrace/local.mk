# The tracer links with no C library, and leaves every register but the general ones alone.
if HOST_X86_64
pkglib_LTLIBRARIES += lib/liboptrace.la
lib_liboptrace_la_CFLAGS = $(NO_LIBC_CFLAGS) -ffreestanding -mgeneral-regs-only -fasynchronous-unwind-tables
# These come last, as a distribution's CFLAGS ask for checks that call the C library.
client/optrace/lib_liboptrace_la-%.lo: override CFLAGS += -fno-stack-protector -U_FORTIFY_SOURCE
lib_liboptrace_la_LDFLAGS = -module -avoid-version -Wc,-nostdlib -Wl,-z,initfirst,-z,now
lib_liboptrace_la_SOURCES = \
	client/optrace/analysis.c client/optrace/analysis.h \
	client/optrace/attach.c \
	client/optrace/calls.c client/optrace/calls.h \
	client/optrace/code_range.c client/optrace/code_range.h \
	client/optrace/table_writer.c client/optrace/table_writer.h \
	client/optrace/module.c client/optrace/module.h \
	client/optrace/redirect.c client/optrace/redirect.h \
	client/optrace/selection.c client/optrace/selection.h \
	client/optrace/system.h client/optrace/table.h client/optrace/x86_64.S \
	libutil/x86_instruction.c
endif

check_PROGRAMS += tests/unit/client/optrace_test
tests_unit_client_optrace_test_LDADD = $(UTIL_LIBS) $(CAPSTONE_LIBS) $(CMOCKA_LIBS)
tests_unit_client_optrace_test_SOURCES = tests/unit/client/optrace_test.c client/optrace/analysis.c \
	client/optrace/code_range.c client/optrace/selection.c
