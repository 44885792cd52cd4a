daemon_libcollector_la_SOURCES += \
	daemon/sample/count.c daemon/sample/count.h \
	daemon/sample/sample.h \
	daemon/sample/kept_sample.c daemon/sample/kept_sample.h \
	daemon/sample/waits.c daemon/sample/waits.h \
	daemon/sample/frames.c daemon/sample/frames.h \
	daemon/sample/interpreter_jit.c daemon/sample/interpreter_jit.h \
	daemon/sample/source_frames.c daemon/sample/source_frames.h \
	daemon/sample/stacks.c daemon/sample/stacks.h \
	daemon/sample/tables.c daemon/sample/tables.h

check_PROGRAMS += tests/unit/daemon/stacks_test
tests_unit_daemon_stacks_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
tests_unit_daemon_stacks_test_LDFLAGS = -Wl,--wrap=op_loader_order_unwind

check_PROGRAMS += tests/unit/daemon/wait_counting_test
tests_unit_daemon_wait_counting_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
