bin_PROGRAMS += bin/opprobe
bin_opprobe_LDADD = $(PROBES_LIBS) $(KERNEL_LIBS) $(CLI_LIBS) -lm
bin_opprobe_SOURCES = \
	tools/opprobe/catalog.c tools/opprobe/catalog.h \
	tools/opprobe/command.c tools/opprobe/command.h \
	tools/opprobe/events.c tools/opprobe/events.h \
	tools/opprobe/histogram.c tools/opprobe/histogram.h \
	tools/opprobe/list.c \
	tools/opprobe/loader.c tools/opprobe/loader.h \
	tools/opprobe/main.c tools/opprobe/request.h \
	tools/opprobe/session.c \
	tools/opprobe/summary.c \
	tools/opprobe/trace.c \
	tools/opprobe/values.c tools/opprobe/values.h
