# What an installation has besides programs and libraries, and the Debian package.

systemdunitdir = $(prefix)/lib/systemd/system
completiondir = $(datadir)/bash-completion/completions

all-local: packaging/oprofiled.service
if HAVE_MICROHTTPD
systemdunit_DATA = packaging/opserve.service
endif
CLEANFILES += packaging/oprofiled.service packaging/opserve.service
dist_pkgdata_DATA += examples/tiny-jit.c

commands = $(notdir $(bin_PROGRAMS))
manual = $(wildcard $(srcdir)/doc/*.md $(srcdir)/doc/*.png)
man_pages = LOWDOWN='$(LOWDOWN)' VERSION=$(VERSION) $(srcdir)/packaging/man-pages

.PHONY: install-manual install-man-pages install-completion install-unit deb
install-data-local: install-manual install-man-pages install-completion install-unit

# A service that was installed without flags keeps the daemon's own, as thinning cannot be undone.
daemon_unit = '$(DESTDIR)$(systemdunitdir)/oprofiled.service'
install-unit: packaging/oprofiled.service
	$(MKDIR_P) '$(DESTDIR)$(systemdunitdir)'
	if test -e $(daemon_unit) && ! grep -q '^Environment=.*--thin-after' $(daemon_unit); then \
		sed 's/^Environment=.*/Environment=OPROFILED_FLAGS=/' $< >$(daemon_unit); \
	else $(INSTALL_DATA) $< $(daemon_unit); fi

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
	rm -f $(daemon_unit)
	rm -f $(addprefix '$(DESTDIR)$(docdir)'/,$(notdir $(manual)))
	rm -f $(addprefix '$(DESTDIR)$(completiondir)'/,$(commands))
	$(man_pages) remove '$(DESTDIR)$(mandir)'

deb: dist
	$(srcdir)/packaging/build-deb $(distdir).tar.gz
