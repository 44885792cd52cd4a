libruntime_libruntime_la_SOURCES += \
	libruntime/js/answers.h \
	libruntime/js/builtins.c libruntime/js/builtins.h \
	libruntime/js/code.c libruntime/js/code.h \
	libruntime/js/frame_states.c libruntime/js/frame_states.h \
	libruntime/js/functions.c libruntime/js/functions.h \
	libruntime/js/heap.c libruntime/js/heap.h \
	libruntime/js/inspector.c libruntime/js/inspector.h \
	libruntime/js/owners.c libruntime/js/owners.h \
	libruntime/js/stepper.c libruntime/js/stepper.h \
	libruntime/js/versions.c libruntime/js/versions.h

check_PROGRAMS += tests/unit/libruntime/js_test
tests_unit_libruntime_js_test_SOURCES = tests/unit/libruntime/js_test.c $(SAVED_PROCESS_FILES)
tests_unit_libruntime_js_test_LDADD = $(RUNTIME_LIBS) $(CMOCKA_LIBS)
