bin_PROGRAMS += bin/opreport
bin_opreport_LDADD = $(FRONTEND_LIBS) $(NCURSES_LIBS)
bin_opreport_SOURCES = \
	tools/opreport/live.h \
	tools/opreport/live_keys.c \
	tools/opreport/live_page.c \
	tools/opreport/live_screen.c \
	tools/opreport/live_snapshot.c \
	tools/opreport/main.c \
	tools/opreport/options.c tools/opreport/options.h
