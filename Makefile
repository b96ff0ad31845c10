BUILD ?= build/release
VENV ?= build/venv
PYTHON ?= python3
WHEEL_BUILD ?= build/wheel
DIST ?= dist
# A newer compiler's new warning should not stop a user's build.
WERROR ?= $(if $(CI),ON,OFF)

export TENSORGRAFT := $(abspath $(BUILD))/tensorgraft

export PYTHONPATH := $(abspath python)

.PHONY: build demo wheel test test-slow test-remote test-sanitizers fuzz lint format stubs docs bench clean

build:
	@scripts/install-packages.sh build
	@cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DTENSORGRAFT_WERROR=$(WERROR) \
	  $(CMAKE_FLAGS)
	@cmake --build $(BUILD) --parallel $(shell nproc)

demo: build
	@examples/recsys/demo.sh $(BUILD)/demo

wheel:
	@scripts/install-packages.sh build python
	@PYTHON=$(PYTHON) scripts/build-wheel.sh $(abspath $(WHEEL_BUILD)) $(DIST)

# The frameworks that judge the tests, and the linters. DeepSpeed lies apart, or transformers would
# import it in every process, and so does JAX, which TensorFlow would. Keras 2 asks for the GPU
# build of TensorFlow. The GPU build of torch brings Triton, whose LLVM crashes beside TensorFlow's.
$(VENV)/.installed: requirements-dev.txt requirements-jax.txt
	@scripts/install-packages.sh build test
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement requirements-dev.txt
	$(VENV)/bin/pip uninstall --quiet --yes triton
	$(VENV)/bin/pip install --quiet --upgrade --no-deps --target $(VENV)/deepspeed deepspeed==0.20.3
	$(VENV)/bin/pip install --quiet --upgrade --no-deps --target $(VENV)/tf_keras \
	  'tf_keras==2.19.0; python_version < "3.13" and platform_machine == "x86_64"' \
	  'tf_keras==2.20.1; python_version >= "3.13" or platform_machine != "x86_64"'
	$(PYTHON) -m venv $(VENV)/jax
	$(VENV)/jax/bin/pip install --quiet --requirement requirements-jax.txt
	@touch $@

DEVELOPER_FLAGS = -DTENSORGRAFT_TESTS=ON -DTENSORGRAFT_PYTHON=ON \
                  -DPython_EXECUTABLE=$(abspath $(VENV))/bin/python

.PHONY: developer-build
developer-build: $(VENV)/.installed
	@scripts/install-packages.sh test
	@$(MAKE) --no-print-directory build CMAKE_FLAGS="$(DEVELOPER_FLAGS)"

test: developer-build
	$(BUILD)/tensorgraft_tests --gtest_brief=1
	$(VENV)/bin/python -m pytest $(PYTEST_FLAGS)

# Builds wheels, writes files over 4 GiB and downloads a model.
SLOW_TESTS ?= tests/slow
test-slow: developer-build
	$(VENV)/bin/python -m pytest $(SLOW_TESTS)

SANITIZED ?= build/sanitize

.PHONY: sanitized-build
sanitized-build: developer-build
	@scripts/install-packages.sh sanitize
	@cmake -S . -B $(SANITIZED) -G Ninja --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++-19 \
	  -DTENSORGRAFT_TESTS=ON -DTENSORGRAFT_SANITIZERS=ON
	@cmake --build $(SANITIZED) --parallel $(shell nproc) \
	  --target tensorgraft_tests tensorgraft_thread_tests tensorgraft_fuzz
	PYTHONPATH=tests $(VENV)/bin/python -W ignore fuzz/seeds.py $(SANITIZED)/corpus

test-sanitizers: sanitized-build
	$(SANITIZED)/tensorgraft_tests --gtest_brief=1
	$(SANITIZED)/tensorgraft_thread_tests --gtest_brief=1
	@$(MAKE) --no-print-directory --old-file=sanitized-build fuzz FUZZ_FLAGS="-runs=0 -verbosity=0"

FUZZ_TARGETS ?= $$(ls $(SANITIZED)/corpus)
FUZZ_FLAGS ?= -max_total_time=600
fuzz: sanitized-build
	for target in $(FUZZ_TARGETS); do fuzz/run.sh $(SANITIZED) $$target $(FUZZ_FLAGS) || exit; done

# The kernels under qemu. PROCESSORS=avx512 boots Linux in Bochs, which takes minutes.
PROCESSORS ?= x86-64 aarch64
.PHONY: test-processors
test-processors: developer-build
	scripts/test-processors.sh $(BUILD) $(PROCESSORS)

# Against a real S3 server and a Ray cluster, both on loopback.
SEAWEEDFS ?= build/seaweedfs
export WEED := $(abspath $(SEAWEEDFS))/bin/weed
.PHONY: seaweedfs bench-remote
seaweedfs:
	@scripts/install-seaweedfs.sh $(abspath $(SEAWEEDFS))

test-remote: developer-build seaweedfs
	$(VENV)/bin/python -m pytest tests/remote $(PYTEST_FLAGS)

bench-remote: developer-build seaweedfs
	$(VENV)/bin/python -m bench.remote $(BENCH_FLAGS)

stubs: developer-build
	$(VENV)/bin/python -m nanobind.stubgen --quiet --module tensorgraft._core \
	  --output-file python/tensorgraft/_core.pyi

docs: build
	$(PYTHON) scripts/flag_reference.py $(TENSORGRAFT) >docs/reference/flags.md

# clang-tidy needs a command for each file, which a build by folders does not have.
lint: $(VENV)/.installed
	@scripts/install-packages.sh build test
	@cmake -S . -B build/lint -G Ninja --log-level=WARNING -DTENSORGRAFT_UNITY=OFF $(DEVELOPER_FLAGS)
	scripts/lint.sh $(VENV)/bin build/lint

format: $(VENV)/.installed
	git ls-files -co --exclude-standard '*.cpp' '*.h' | xargs $(VENV)/bin/clang-format -i
	$(VENV)/bin/ruff check --quiet --fix-only
	$(VENV)/bin/ruff format --quiet

bench: developer-build
	$(VENV)/bin/python -m bench $(BENCH_FLAGS)

clean:
	rm -rf build
