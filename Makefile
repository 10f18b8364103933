# Everything runs in .venv, which is made on first use. `make test PYTHON=python3` uses an
# environment that already has requirements.txt instead, and downloads nothing.
ifeq ($(origin PYTHON), undefined)
PYTHON := .venv/bin/python
ENVIRONMENT := .venv/installed
endif

.PHONY: build demo test bench sanitize

.venv/installed: requirements.txt pyproject.toml
	test -x .venv/bin/python || python3 -m venv .venv
	.venv/bin/python -m pip install --quiet --requirement requirements.txt
	@echo "Building myops, which takes a few minutes."
	.venv/bin/python -m pip install --quiet --no-build-isolation --no-deps --editable .
	touch $@

build: $(ENVIRONMENT)
	$(PYTHON) setup.py --quiet build_ext --inplace

demo: build
	$(PYTHON) -m examples.resnet50 $(if $(WEIGHTS),--weights "$(WEIGHTS)") $(ARGS)

test: build
	$(PYTHON) -m pytest $(ARGS)

bench: build
	$(PYTHON) -m benchmarks $(ARGS)

# Without torch's caching allocator, every tensor has bounds of its own to check against.
sanitize: build
	for tool in memcheck racecheck; do \
	  PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $$tool --error-exitcode 1 \
	    --kernel-name kns=myops $(PYTHON) -m pytest -q tests/test_strategies.py || exit; \
	done
