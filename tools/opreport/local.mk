bin_PROGRAMS += bin/opreport
bin_opreport_LDADD = $(FRONTEND_LIBS)
bin_opreport_SOURCES = \
	tools/opreport/main.c libexport/report.h \
	tools/opreport/notices.c \
	tools/opreport/options.c \
	libexport/records.c libexport/records.h \
	libexport/text.c libexport/text.h \
	libexport/callgraph.c \
	libexport/csv.c \
	libexport/folded.c \
	libexport/images.c \
	libexport/json.c \
	libexport/jsonl.c \
	libexport/symbols.c \
	libexport/xml.c \
	tools/opreport/views.c tools/opreport/views.h

include tools/opreport/visual.mk
