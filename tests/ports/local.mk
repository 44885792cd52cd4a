.PHONY: check-configure check-gcc check-clang check-debian
# What configure makes of other systems' headers and C libraries.
check-configure:
	$(srcdir)/scripts/install-packages $(srcdir)/tests/run $(srcdir)/tests/ports/configure.bats
	$(srcdir)/tests/run . ports

# Each of these is a whole build, which stays in a folder of its own for the next run.
check-gcc check-clang: check-%:
	$(srcdir)/tests/ports/compiler $* with-$*

RELEASE = trixie
check-debian:
	$(srcdir)/tests/ports/debian $(RELEASE) debian-$(RELEASE)
