noinst_LTLIBRARIES += libimage/sdt/libsdt.la
SDT_LIBS = libimage/sdt/libsdt.la $(IMAGE_LIBS)
libimage_sdt_libsdt_la_LIBADD = $(ELF_LIBS)
libimage_sdt_libsdt_la_SOURCES = libimage/sdt/argument.c libimage/sdt/argument.h \
	libimage/sdt/notes.c libimage/sdt/notes.h libimage/sdt/pattern.c libimage/sdt/pattern.h \
	libimage/sdt/variables.c libimage/sdt/variables.h

check_PROGRAMS += tests/unit/libimage/sdt_test
tests_unit_libimage_sdt_test_LDADD = $(PROBES_LIBS) $(CMOCKA_LIBS)
