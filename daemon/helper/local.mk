daemon_libcollector_la_SOURCES += \
	daemon/helper/client.c daemon/helper/client.h \
	daemon/helper/container_files.c daemon/helper/container_files.h \
	daemon/helper/container_finder.c daemon/helper/container_finder.h \
	daemon/helper/identity.c daemon/helper/identity.h \
	daemon/helper/loader.c daemon/helper/loader.h \
	daemon/helper/memory_reader.c daemon/helper/memory_reader.h \
	daemon/helper/examination.c daemon/helper/examination.h \
	daemon/helper/file_watch.c daemon/helper/file_watch.h \
	daemon/helper/opener.c daemon/helper/opener.h \
	daemon/helper/unmapped_files.c daemon/helper/unmapped_files.h

check_PROGRAMS += tests/unit/daemon/container_test
tests_unit_daemon_container_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
check_PROGRAMS += tests/unit/daemon/memory_reader_test
tests_unit_daemon_memory_reader_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
