daemon_libcollector_la_SOURCES += \
	daemon/feeds/pipe/command_reader.c daemon/feeds/pipe/command_reader.h \
	daemon/feeds/pipe/commands_file.c daemon/feeds/pipe/commands_file.h \
	daemon/feeds/pipe/fifo.c daemon/feeds/pipe/fifo.h \
	daemon/feeds/pipe/ipc.c daemon/feeds/pipe/ipc.h \
	daemon/feeds/pipe/replay.c daemon/feeds/pipe/replay.h \
	daemon/feeds/pipe/scope_list.c daemon/feeds/pipe/scope_list.h

check_PROGRAMS += tests/unit/daemon/ipc_test
tests_unit_daemon_ipc_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
