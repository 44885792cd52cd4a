# These run inside other programs, so they take the little that they need of libutil as source,
# without sanitizers or further libraries. They stay loaded, since they register fork handlers.
AGENT_FILES = \
	client/opagent/dump_writer.c client/opagent/dump_writer.h \
	libutil/buffer.c libutil/jitdump_format.h libutil/table.c libutil/array.c
AGENT_LINK_FLAGS = -no-undefined -Wl,--as-needed -Wl,-z,nodelete

lib_LTLIBRARIES += lib/libopagent.la
include_HEADERS += client/opagent/opagent.h
pkgconfig_DATA += client/opagent/opagent.pc
CLEANFILES += client/opagent/opagent.pc
EXTRA_DIST += client/opagent/opagent.map client/opagent/opagent.pc.in
lib_libopagent_la_SOURCES = client/opagent/opagent.c $(AGENT_FILES)
lib_libopagent_la_CFLAGS = $(BASE_CFLAGS)
lib_libopagent_la_LDFLAGS = $(AGENT_LINK_FLAGS) -version-info 1:0:0 \
	-Wl,--version-script=$(srcdir)/client/opagent/opagent.map
EXTRA_lib_libopagent_la_DEPENDENCIES = client/opagent/opagent.map

# LLVM opens libopagent.so by its bare name, which the loader finds in /usr/local only by its cache.
.PHONY: refresh-loader-cache
install-exec-hook: refresh-loader-cache
uninstall-hook: refresh-loader-cache
refresh-loader-cache:
	@test -n "$(DESTDIR)" || test "$$(id -u)" != 0 || PATH="$$PATH:/sbin" ldconfig || true

if HAVE_JDK
pkglib_LTLIBRARIES += lib/libjvmti_oprofile.la
lib_libjvmti_oprofile_la_SOURCES = client/opagent/jvmti_agent.c libutil/java_name.c $(AGENT_FILES)
lib_libjvmti_oprofile_la_CFLAGS = $(BASE_CFLAGS) $(JDK_CFLAGS)
lib_libjvmti_oprofile_la_LDFLAGS = $(AGENT_LINK_FLAGS) -module -avoid-version
endif
