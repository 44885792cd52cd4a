libruntime_libruntime_la_SOURCES += \
	libruntime/inspect/segments.c libruntime/inspect/segments.h \
	libruntime/inspect/walk_text.h \
	libruntime/php/inspector.c libruntime/php/inspector.h \
	libruntime/php/layout.h \
	libruntime/php/walker.h

check_PROGRAMS += tests/unit/libruntime/php_ruby_test tests/workloads/runtimes/print_offsets
tests_unit_libruntime_php_ruby_test_SOURCES = tests/unit/libruntime/php_ruby_test.c $(SAVED_PROCESS_FILES)
tests_unit_libruntime_php_ruby_test_LDADD = $(RUNTIME_LIBS) $(CMOCKA_LIBS)
tests_workloads_runtimes_print_offsets_LDADD = $(RUNTIME_LIBS)
