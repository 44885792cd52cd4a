# One non-recursive build. Each folder's local.mk adds to the lists below.
# In the build tree, commands land in bin/ and everything that they load or run in lib/.

ACLOCAL_AMFLAGS = -I build-aux/m4

AM_CPPFLAGS = -include config.h -I$(top_srcdir) -DOP_PKGLIBDIR='"$(pkglibdir)"' \
	$(patsubst -I%,-isystem %,$(POPT_CFLAGS) $(ELF_CFLAGS) $(DW_CFLAGS) $(ZSTD_CFLAGS) \
	$(XXHASH_CFLAGS) $(JANSSON_CFLAGS) $(PROTOBUF_C_CFLAGS) $(CAPSTONE_CFLAGS) \
	$(filter -I%,$(NCURSES_CFLAGS)))
# Without the C library there is nothing for -pthread to link, and clang warns of that.
NO_LIBC_CFLAGS = -std=gnu11 -fvisibility=hidden $(WARNING_CFLAGS)
BASE_CFLAGS = $(NO_LIBC_CFLAGS) -pthread
AM_CFLAGS = $(BASE_CFLAGS) $(SANITIZER_CFLAGS)
AM_LDFLAGS = -Wl,--as-needed

pkgconfigdir = $(libdir)/pkgconfig
privatedir = $(pkglibdir)

bin_PROGRAMS =
private_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
EXTRA_PROGRAMS =
lib_LTLIBRARIES =
pkglib_LTLIBRARIES =
noinst_LTLIBRARIES =
include_HEADERS =
dist_bin_SCRIPTS =
dist_pkgdata_DATA =
private_DATA =
pkgconfig_DATA =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST =

# Turns NAME.in into NAME, with the folders of this installation.
fill_in = $(AM_V_GEN)$(MKDIR_P) $(@D) && $(SED) -e 's|@[p]refix@|$(prefix)|' \
	-e 's|@[b]indir@|$(bindir)|' -e 's|@[l]ibdir@|$(libdir)|' \
	-e 's|@[i]ncludedir@|$(includedir)|' -e 's|@[V]ERSION@|$(VERSION)|' $< >$@
%.pc: %.pc.in Makefile
	$(fill_in)
%.service: %.service.in Makefile
	$(fill_in)

# The tarball holds every file that git tracks, whether or not a list above names it.
dist-hook:
	$(srcdir)/packaging/copy-sources $(srcdir) $(distdir)

include libutil/local.mk
include libproc/local.mk
include libkernel/local.mk
include libkernel/bpf/local.mk
include libimage/local.mk
include libimage/unwind/local.mk
include libimage/sdt/local.mk
include libruntime/local.mk
include libruntime/inspect/local.mk
include libruntime/js/local.mk
include libruntime/java/local.mk
include libruntime/php/local.mk
include libruntime/python/local.mk
include libruntime/ruby/local.mk
include libruntime/vmprof/local.mk
include libsession/local.mk
include libsession/control/local.mk
include cli/local.mk
include sandbox/local.mk
include daemon/local.mk
include daemon/helper/local.mk
include daemon/feeds/local.mk
include daemon/feeds/pipe/local.mk
include daemon/feeds/jit/local.mk
include daemon/feeds/kernel/local.mk
include daemon/heap/local.mk
include daemon/runtimes/local.mk
include daemon/sample/local.mk
include daemon/main/local.mk
include libquery/local.mk
include libexport/local.mk
include cli/report/local.mk
include tools/opreport/local.mk
include tools/opannotate/local.mk
include tools/oparchive/local.mk
include tools/opcontrol/local.mk
include tools/ophelp/local.mk
include tools/opimport/local.mk
include tools/opprobe/local.mk
include tools/opresolve/local.mk
include tools/opserve/local.mk
include tools/optrace/local.mk
include client/opagent/local.mk
include client/opheap/local.mk
include client/opprobe/local.mk
include client/opresolve/local.mk
include client/optrace/local.mk
include examples/local.mk
include scripts/fleet/local.mk
include packaging/local.mk
include tests/local.mk
include tests/arm/local.mk
include tests/fleet/local.mk
include tests/fuzz/local.mk
include tests/install/local.mk
include tests/ports/local.mk
include tests/soak/local.mk
include tests/vm/local.mk
