# Everything runs in .venv, which is made on first use. `make test PYTHON=python3` uses an
# environment that already has requirements.txt instead, and downloads nothing.
ifeq ($(origin PYTHON), undefined)
PYTHON := .venv/bin/python
ENVIRONMENT := .venv/installed
endif

TOOLS = $(shell $(PYTHON) -c "import sysconfig; print(sysconfig.get_path('scripts'))")
BUILD = $(shell dirname "$$(ls -t build/torch-*/compile_commands.json | head -1)")

.PHONY: build demo test stress bench sanitize lint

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

# It compiles an allocator with nvcc, which needs the host compiler that the build found.
stress: build
	NVCC_CCBIN="$$(sed -n 's/^CMAKE_CUDA_HOST_COMPILER:.*=//p' $(BUILD)/CMakeCache.txt)" \
	  PYTHONPATH=. $(PYTHON) tests/stress.py $(ARGS)

bench: build
	$(PYTHON) -m benchmarks $(ARGS)

# Without torch's caching allocator, every tensor has bounds of its own to check against.
SANITIZER = PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --error-exitcode 1
OURS_ONLY = --kernel-name kns=myops
EACH_STRATEGY = $(PYTHON) -m pytest -q -m cuda $(addprefix tests/test_,strategies.py window_pool.py \
  interpolate.py::test_strategies interpolate.py::test_antialias_at_any_ratio \
  math.py::test_both_gradients_when_sums_are_split depthwise.py::test_route \
  layers.py::test_batch_norm_with_each_activation layers.py::test_layer_norm layers.py::test_folding \
  conv_routes.py::test_many_tiles_without_cudnn conv_routes.py::test_activation_and_bias_gradients \
  conv_routes.py::test_an_unfused_epilogue_without_cudnn)
# initcheck has to see torch's kernels too, since they write our inputs.
sanitize: build
	$(SANITIZER) $(OURS_ONLY) --tool memcheck $(PYTHON) -m pytest -q \
	  $(patsubst %,tests/test_%.py,strategies depthwise window_pool interpolate math layers conv_routes)
	$(SANITIZER) $(OURS_ONLY) --tool racecheck $(EACH_STRATEGY)
	$(SANITIZER) --tool initcheck $(EACH_STRATEGY)

# clang-tidy reads the build's own compile commands, less the precompiled header, which is GCC's.
# By itself it would take the system's standard library, which may be that of an older GCC.
lint: build
	$(PYTHON) -m pip install --quiet --requirement requirements-lint.txt
	$(TOOLS)/ruff check
	$(TOOLS)/ruff format --check
	$(TOOLS)/mypy
	git ls-files '*.h' '*.cpp' '*.cu' '*.cuh' | xargs $(TOOLS)/clang-format --dry-run --Werror
	mkdir -p build/tidy
	sed -E 's/ -Winvalid-pch| -include [^ ]*cmake_pch.hxx| -fopenmp//g' \
	  $(BUILD)/compile_commands.json > build/tidy/compile_commands.json
	git ls-files '*.cpp' | xargs -n 1 -P "$$(nproc)" $(TOOLS)/clang-tidy --quiet -p build/tidy \
	  --extra-arg=--gcc-install-dir="$$(dirname "$$($(CXX) -print-libgcc-file-name)")"
