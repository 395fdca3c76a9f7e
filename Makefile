PYTHON ?= python3
BIN := .venv/bin
RECORDER := src/gputap/attach/libgputap_recorder.so

# The oldest and newest CUPTI of each major version that the recorder accepts, and what their headers include.
HEADERS := nvidia-cuda-cupti-cu12==12.0.146 nvidia-cuda-cupti-cu12==12.9.79 nvidia-cuda-cupti==13.0.85 \
	nvidia-cuda-cupti==13.5.76 nvidia-cuda-runtime-cu12==12.9.79 nvidia-cuda-runtime==13.0.96

.PHONY: demo test test-gpu lint matrix soak soak-gpu benchmark clean

demo: $(RECORDER)
	$(BIN)/python examples/demo.py

test: $(RECORDER) .venv/cuda-headers
	$(BIN)/pytest

test-gpu: $(RECORDER)
	$(BIN)/pytest -m gpu

matrix: $(RECORDER)
	$(BIN)/pytest -m matrix --timeout 3600

soak: $(RECORDER)
	$(BIN)/python -m benchmarks.soak

soak-gpu: $(RECORDER)
	$(BIN)/python -m benchmarks.soak_gpu

benchmark: $(RECORDER)
	$(BIN)/python -m benchmarks.overhead

lint: $(RECORDER)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	CFLAGS=-Werror $(BIN)/python recorder/build.py

clean:
	rm -rf .venv .matrix dist src/gputap/attach/*.so

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv/cuda-headers: Makefile | .venv/installed
	rm -rf $@ $@.partial
	for wheel in $(HEADERS); do $(BIN)/pip install --quiet --no-deps --target $@.partial/$$wheel $$wheel || exit; done
	mv $@.partial $@

$(RECORDER): .venv/installed $(wildcard recorder/*.*)
	$(BIN)/python recorder/build.py
