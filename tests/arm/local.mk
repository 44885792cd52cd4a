EXTRA_DIST += tests/arm/boot tests/arm/cross-build tests/arm/fetch-root tests/arm/guest.bats \
	tests/arm/init

# The build for arm64 goes into the folder arm/.
.PHONY: check-arm
check-arm: all
	$(srcdir)/scripts/install-packages $(srcdir)/tests/vm/run-guest
	$(call run_tests,arm)
