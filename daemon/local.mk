# The subfolders add their own sources to the collector.
noinst_LTLIBRARIES += daemon/libcollector.la
COLLECTOR_LIBS = daemon/libcollector.la $(RUNTIME_LIBS) $(CONTROL_LIBS) $(SESSION_LIBS) $(KERNEL_LIBS)
daemon_libcollector_la_LIBADD = $(XXHASH_LIBS)
daemon_libcollector_la_SOURCES = \
	daemon/collector.c daemon/collector.h daemon/pace.c daemon/pace.h \
	daemon/helper/kernel_text.h \
	daemon/helper/proc_reader.c daemon/helper/proc_reader.h \
	daemon/model/batch.c daemon/model/batch.h \
	daemon/model/file_use.c daemon/model/file_use.h \
	daemon/model/images.c daemon/model/images.h \
	daemon/model/inbox.c daemon/model/inbox.h \
	daemon/model/live_range.c daemon/model/live_range.h \
	daemon/model/model.c daemon/model/model.h \
	daemon/model/observer.c daemon/model/observer.h \
	daemon/model/processes.c daemon/model/processes.h \
	daemon/model/ranges.c daemon/model/ranges.h \
	daemon/model/scan.c daemon/model/scan.h \
	daemon/model/scope.c daemon/model/scope.h \
	daemon/store/containers.c daemon/store/containers.h \
	daemon/store/functions.c daemon/store/functions.h \
	daemon/store/ids.c daemon/store/ids.h \
	daemon/store/range_store.c daemon/store/range_store.h \
	daemon/store/store.c daemon/store/store.h \
	daemon/store/folder.h daemon/store/upkeep.c daemon/store/upkeep.h \
	daemon/store/writer.c daemon/store/writer.h

check_PROGRAMS += tests/unit/daemon/collector_test tests/unit/daemon/quota_test tests/unit/daemon/writer_test
tests_unit_daemon_quota_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
tests_unit_daemon_collector_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
tests_unit_daemon_writer_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
check_PROGRAMS += tests/unit/daemon/range_history_test tests/unit/daemon/scope_test
tests_unit_daemon_range_history_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
tests_unit_daemon_scope_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
check_PROGRAMS += tests/unit/daemon/live_range_test
tests_unit_daemon_live_range_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
check_PROGRAMS += tests/unit/daemon/pace_test
tests_unit_daemon_pace_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
EXTRA_DIST += tests/unit/collector_script.h

check_PROGRAMS += tests/replay-rings
tests_replay_rings_SOURCES = tests/workloads/kernel/replay_rings.c
tests_replay_rings_LDADD = $(COLLECTOR_LIBS)
