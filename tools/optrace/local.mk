bin_PROGRAMS += bin/optrace
if HOST_X86_64
bin_optrace_LDADD = $(CLI_LIBS) $(IMAGE_LIBS) $(ELF_LIBS)
bin_optrace_SOURCES = \
	tools/optrace/launch.c tools/optrace/launch.h \
	tools/optrace/main.c \
	tools/optrace/printer.c tools/optrace/printer.h \
	tools/optrace/program.c tools/optrace/program.h \
	tools/optrace/report.c tools/optrace/report.h \
	tools/optrace/summary.c tools/optrace/summary.h \
	tools/optrace/table_file.c tools/optrace/table_file.h \
	tools/optrace/tsc.c tools/optrace/tsc.h
else
bin_optrace_SOURCES = tools/optrace/unsupported.c
endif
