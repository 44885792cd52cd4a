noinst_LTLIBRARIES += cli/report/libfrontend.la
FRONTEND_LIBS = cli/report/libfrontend.la $(EXPORT_LIBS) $(CLI_LIBS)
cli_report_libfrontend_la_SOURCES = \
	cli/report/flags.c cli/report/flags.h \
	cli/report/messages.c cli/report/messages.h \
	cli/report/request.c cli/report/request.h \
	cli/report/source_text.c cli/report/source_text.h
