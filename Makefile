BUILD ?= build/release
VENV ?= build/venv
PYTHON ?= python3
# A newer compiler's new warning should not stop a user's build.
WERROR ?= $(if $(CI),ON,OFF)

export TENSORGRAFT := $(abspath $(BUILD))/tensorgraft

export PYTHONPATH := $(abspath python)

.PHONY: build demo test test-slow lint format stubs bench clean

build:
	@scripts/install-packages.sh build
	@cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DTENSORGRAFT_WERROR=$(WERROR) \
	  $(CMAKE_FLAGS)
	@cmake --build $(BUILD) --parallel $(shell nproc)

demo: build
	@examples/recsys/demo.sh $(BUILD)/demo

# The frameworks that judge the tests, and the linters.
$(VENV)/.installed: requirements-dev.txt
	@scripts/install-packages.sh build test
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --requirement requirements-dev.txt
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

stubs: developer-build
	$(VENV)/bin/python -m nanobind.stubgen --quiet --module tensorgraft._core \
	  --output-file python/tensorgraft/_core.pyi

lint: developer-build
	scripts/lint.sh $(VENV)/bin $(BUILD)

format: $(VENV)/.installed
	git ls-files -co --exclude-standard '*.cpp' '*.h' | xargs $(VENV)/bin/clang-format -i
	$(VENV)/bin/ruff check --quiet --fix-only
	$(VENV)/bin/ruff format --quiet

bench: developer-build
	$(VENV)/bin/python -m bench $(BENCH_FLAGS)

clean:
	rm -rf build
