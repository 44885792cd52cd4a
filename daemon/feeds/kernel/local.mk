daemon_libcollector_la_SOURCES += \
	daemon/feeds/kernel/kernel.c daemon/feeds/kernel/kernel.h \
	daemon/feeds/kernel/module_history.c daemon/feeds/kernel/module_history.h \
	daemon/feeds/kernel/module_watch.c daemon/feeds/kernel/module_watch.h

check_PROGRAMS += tests/unit/daemon/kernel_names_test
tests_unit_daemon_kernel_names_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
