daemon_libcollector_la_SOURCES += \
	daemon/feeds/batcher.c daemon/feeds/batcher.h \
	daemon/feeds/jit/context.c daemon/feeds/jit/context.h \
	daemon/feeds/jit/events.c daemon/feeds/jit/events.h \
	daemon/feeds/jit/follower.c daemon/feeds/jit/follower.h \
	daemon/feeds/jit/launch.c daemon/feeds/jit/launch.h \
	daemon/feeds/jit/parse_client.c daemon/feeds/jit/parse_client.h \
	daemon/feeds/jit/process.c daemon/feeds/jit/process.h \
	daemon/feeds/jit/stream.c daemon/feeds/jit/stream.h \
	daemon/feeds/jit/tail.c daemon/feeds/jit/tail.h \
	daemon/feeds/jit/watcher.c daemon/feeds/jit/watcher.h

dist_bin_SCRIPTS += scripts/pypy-adapter
dist_pkgdata_DATA += scripts/luajit-adapter.lua

check_PROGRAMS += tests/unit/daemon/jit_follower_test
tests_unit_daemon_jit_follower_test_LDADD = $(COLLECTOR_LIBS) $(CMOCKA_LIBS)
tests_unit_daemon_jit_follower_test_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=op_queue_push
