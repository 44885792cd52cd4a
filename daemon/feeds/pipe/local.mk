daemon_libcollector_la_SOURCES += \
	daemon/feeds/pipe/commands_file.c daemon/feeds/pipe/commands_file.h \
	daemon/feeds/pipe/fifo.c daemon/feeds/pipe/fifo.h \
	daemon/feeds/pipe/history.c daemon/feeds/pipe/history.h \
	daemon/feeds/pipe/intake.c daemon/feeds/pipe/intake.h \
	daemon/feeds/pipe/ipc.c daemon/feeds/pipe/ipc.h \
	daemon/feeds/pipe/tail.c daemon/feeds/pipe/tail.h

check_PROGRAMS += tests/unit/daemon/ipc_test
tests_unit_daemon_ipc_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
