noinst_LTLIBRARIES += libimage/unwind/libunwind_tables.la
UNWIND_LIBS = libimage/unwind/libunwind_tables.la $(IMAGE_LIBS)
libimage_unwind_libunwind_tables_la_LIBADD = $(ELF_LIBS)
libimage_unwind_libunwind_tables_la_SOURCES = \
	libimage/unwind/aarch64.c \
	libimage/unwind/aarch64_code.c libimage/unwind/aarch64_code.h \
	libimage/unwind/cfi_program.h \
	libimage/unwind/cfi_program.c \
	libimage/unwind/compile.c \
	libimage/unwind/compile.h \
	libimage/unwind/gaps.c libimage/unwind/gaps.h \
	libimage/unwind/go.c libimage/unwind/go.h \
	libimage/unwind/machine.c \
	libimage/unwind/machine.h \
	libimage/unwind/registers.h \
	libimage/unwind/rule.h \
	libimage/unwind/table.c \
	libimage/unwind/table.h \
	libimage/unwind/walk.c \
	libimage/unwind/walk.h \
	libimage/unwind/x86.c \
	libimage/unwind/x86_code.c libimage/unwind/x86_code.h \
	libimage/unwind/x86_frame.c libimage/unwind/x86_frame.h

check_PROGRAMS += tests/unit/libimage/unwind_table_test tests/unit/libimage/unwind_walk_test \
	tests/unit/libimage/unwind_libdw_test tests/unit/libimage/unwind_derived_test
tests_unit_libimage_unwind_derived_test_LDADD = $(UNWIND_LIBS) $(CMOCKA_LIBS)
tests_unit_libimage_unwind_table_test_LDADD = $(UNWIND_LIBS) $(CMOCKA_LIBS)
tests_unit_libimage_unwind_walk_test_LDADD = $(UNWIND_LIBS) $(CMOCKA_LIBS)
tests_unit_libimage_unwind_libdw_test_LDADD = $(UNWIND_LIBS) $(DW_LIBS) $(CMOCKA_LIBS)

# Not a test itself: tests/e2e/unwind.bats runs programs under it.
noinst_PROGRAMS += tests/unit/libimage/unwind_stepper
tests_unit_libimage_unwind_stepper_LDADD = $(UNWIND_LIBS)
