# What an installation has besides programs and libraries, and the Debian package.

systemdunitdir = $(prefix)/lib/systemd/system
completiondir = $(datadir)/bash-completion/completions

systemdunit_DATA = packaging/oprofiled.service
if HAVE_MICROHTTPD
systemdunit_DATA += packaging/opserve.service
endif
CLEANFILES += packaging/oprofiled.service packaging/opserve.service
dist_pkgdata_DATA += examples/tiny-jit.c

commands = $(notdir $(bin_PROGRAMS))
manual = $(wildcard $(srcdir)/doc/*.md $(srcdir)/doc/*.png)
man_pages = LOWDOWN='$(LOWDOWN)' VERSION=$(VERSION) $(srcdir)/packaging/man-pages

.PHONY: install-manual install-man-pages install-completion deb
install-data-local: install-manual install-man-pages install-completion
install-manual:
	$(MKDIR_P) '$(DESTDIR)$(docdir)'
	$(INSTALL_DATA) $(manual) '$(DESTDIR)$(docdir)'

# They are made now rather than by "make", since each link of a command would outdate them.
install-man-pages: $(bin_PROGRAMS)
	test -z '$(LOWDOWN)' || $(man_pages) write '$(DESTDIR)$(mandir)' bin

# bash-completion looks for a file with the command's name.
install-completion:
	$(MKDIR_P) '$(DESTDIR)$(completiondir)'
	$(INSTALL_DATA) $(srcdir)/packaging/completion.bash '$(DESTDIR)$(completiondir)/oprofiled'
	for command in $(filter-out oprofiled,$(commands)); do \
		ln -sf oprofiled '$(DESTDIR)$(completiondir)'/$$command || exit; done

uninstall-local:
	rm -f $(addprefix '$(DESTDIR)$(docdir)'/,$(notdir $(manual)))
	rm -f $(addprefix '$(DESTDIR)$(completiondir)'/,$(commands))
	$(man_pages) remove '$(DESTDIR)$(mandir)'

deb: dist
	$(srcdir)/packaging/build-deb $(distdir).tar.gz
