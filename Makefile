# Every target is a task of .ci/run, which CI runs too. `make help` describes them.
TASKS := test lint race matrix soak fuzz bench storms examples docs alerts ci help

.PHONY: $(TASKS)
$(TASKS):
	@bash .ci/run $@
