EXTRA_DIST += tests/soak/load.c tests/soak/opserve.bats tests/soak/soak.bats tests/soak/soak.py

# "make soak SOAK_SCALE=0.1" does a tenth of the work.
SOAK_SCALE = 1
.PHONY: soak
soak: all
	export OP_SOAK_SCALE=$(SOAK_SCALE) && $(call run_tests,soak)
