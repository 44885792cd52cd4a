# All that does not speak HTTP, which the tests and the fuzzer link too.
noinst_LTLIBRARIES += tools/opserve/libendpoints.la
ENDPOINT_LIBS = tools/opserve/libendpoints.la $(FRONTEND_LIBS) $(IBERTY_LIBS)
tools_opserve_libendpoints_la_SOURCES = \
	tools/opserve/access.c tools/opserve/access.h \
	tools/opserve/jobs.c tools/opserve/jobs.h \
	tools/opserve/lines.c \
	tools/opserve/metrics.c \
	tools/opserve/parameters.c tools/opserve/parameters.h \
	tools/opserve/report.c tools/opserve/endpoints.h \
	tools/opserve/request.c tools/opserve/request.h \
	tools/opserve/routes.c tools/opserve/routes.h \
	tools/opserve/scrape.c \
	tools/opserve/sessions.c \
	tools/opserve/sources.c tools/opserve/sources.h

check_PROGRAMS += tests/unit/tools/access_test tests/unit/tools/jobs_test
tests_unit_tools_access_test_LDADD = $(ENDPOINT_LIBS) $(CMOCKA_LIBS)
tests_unit_tools_jobs_test_LDADD = $(ENDPOINT_LIBS) $(CMOCKA_LIBS)

if HAVE_MICROHTTPD
bin_PROGRAMS += bin/opserve
bin_opserve_LDADD = $(ENDPOINT_LIBS) $(MICROHTTPD_LIBS)
bin_opserve_SOURCES = \
	tools/opserve/listener.c tools/opserve/listener.h \
	tools/opserve/main.c tools/opserve/settings.h \
	tools/opserve/responses.c tools/opserve/responses.h \
	tools/opserve/server.c tools/opserve/server.h
bin_opserve_CPPFLAGS = $(AM_CPPFLAGS) $(MICROHTTPD_CFLAGS)

CLEANFILES += tools/opserve/sign_in.inc
tools/opserve/sign_in.inc: tools/opserve/sign_in.html
	$(AM_V_GEN)$(MKDIR_P) $(@D) && od -An -v -tu1 $< | $(SED) 's/[0-9][0-9]*/&,/g' >$@
tools/opserve/bin_opserve-responses.$(OBJEXT): tools/opserve/sign_in.inc
endif
EXTRA_DIST += tools/opserve/sign_in.html
