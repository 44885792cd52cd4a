bin_PROGRAMS += bin/ophelp
bin_ophelp_SOURCES = tools/ophelp/ophelp.c
bin_ophelp_LDADD = $(PROBES_LIBS) $(KERNEL_LIBS) $(CLI_LIBS)
