daemon_libcollector_la_SOURCES += \
	daemon/runtimes/descriptions.c daemon/runtimes/descriptions.h \
	daemon/runtimes/followed.h \
	daemon/runtimes/recogniser.c daemon/runtimes/recogniser.h \
	daemon/runtimes/reporting.c daemon/runtimes/reporting.h \
	daemon/runtimes/runtimes.c daemon/runtimes/runtimes.h

check_PROGRAMS += tests/unit/daemon/runtimes_test
tests_unit_daemon_runtimes_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
tests_unit_daemon_runtimes_test_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=op_runtimes_describe
