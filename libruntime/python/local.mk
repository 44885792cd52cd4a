libruntime_libruntime_la_SOURCES += \
	libruntime/python/inspector.c libruntime/python/inspector.h \
	libruntime/python/layout.h \
	libruntime/python/lines.c libruntime/python/lines.h \
	libruntime/python/versions.c libruntime/python/versions.h \
	libruntime/python/walker.h

check_PROGRAMS += tests/unit/libruntime/python_test tests/workloads/python/print_layout
tests_unit_libruntime_python_test_SOURCES = tests/unit/libruntime/python_test.c $(SAVED_PROCESS_FILES)
tests_unit_libruntime_python_test_LDADD = $(RUNTIME_LIBS) $(CMOCKA_LIBS)
tests_workloads_python_print_layout_LDADD = $(RUNTIME_LIBS)
