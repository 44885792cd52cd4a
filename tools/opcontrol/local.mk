bin_PROGRAMS += bin/opcontrol
bin_opcontrol_LDADD = $(CONTROL_LIBS) $(PROC_LIBS) $(CLI_LIBS)
bin_opcontrol_SOURCES = \
	tools/opcontrol/actions.c tools/opcontrol/actions.h \
	tools/opcontrol/attach_jvm.c tools/opcontrol/attach_jvm.h \
	tools/opcontrol/main.c \
	tools/opcontrol/settings.c tools/opcontrol/settings.h \
	tools/opcontrol/sibling.c tools/opcontrol/sibling.h
