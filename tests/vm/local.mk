EXTRA_DIST += tests/vm/boot tests/vm/fetch-kernel tests/vm/guest.bats tests/vm/init \
	tests/vm/guest.sh tests/vm/guests.bash tests/vm/run-guest \
	tests/vm/tsc_khz.c tests/vm/module/Kbuild tests/vm/module/generator.c

.PHONY: check-vm
check-vm: all
	$(call run_tests,vm)
