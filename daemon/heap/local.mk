daemon_libcollector_la_SOURCES += \
	daemon/heap/heap.c daemon/heap/heap.h \
	daemon/heap/site.c daemon/heap/site.h

check_PROGRAMS += tests/unit/daemon/heap_test
tests_unit_daemon_heap_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
