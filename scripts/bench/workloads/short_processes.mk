# 5,000 processes that each make a few allocations.
JOBS := $(shell seq 5000)
.PHONY: all $(JOBS)
all: $(JOBS)
$(JOBS):
	@ls -d /
