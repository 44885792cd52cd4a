libruntime_libruntime_la_SOURCES += \
	libruntime/java/code_cache.c libruntime/java/code_cache.h \
	libruntime/java/compiled.c libruntime/java/compiled.h \
	libruntime/java/effect.c libruntime/java/effect.h \
	libruntime/java/frame_heights.c libruntime/java/frame_heights.h \
	libruntime/java/inspector.c libruntime/java/inspector.h \
	libruntime/java/interpreter.c libruntime/java/interpreter.h \
	libruntime/java/layout.h \
	libruntime/java/method.c libruntime/java/method.h \
	libruntime/java/stepper.c libruntime/java/stepper.h \
	libruntime/java/stub.c libruntime/java/stub.h \
	libruntime/java/stub_rule.c libruntime/java/stub_rule.h \
	libruntime/java/tables.c libruntime/java/tables.h

EXTRA_DIST += tests/fixtures/hotspot
check_PROGRAMS += tests/unit/libruntime/java_test
tests_unit_libruntime_java_test_SOURCES = tests/unit/libruntime/java_test.c $(SAVED_PROCESS_FILES)
tests_unit_libruntime_java_test_LDADD = $(RUNTIME_LIBS) $(CMOCKA_LIBS)
