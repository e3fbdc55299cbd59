# Needs Rust, C and C++ compilers, and Python 3.10 with pip and venv. NVRTC and nvcc are fetched if this machine has none.
# With RODINIA_DIR set to Rodinia's data folder, `make test` also checks against its reference outputs.
# With TRACES_DIR set to the folder that docs/explain.md describes, it also explains other people's traces.

.PHONY: demo test test-rust test-c test-driver test-python test-pytorch test-browser test-interfaces record-interfaces lint header nvrtc

BUILT := $(or $(CARGO_TARGET_DIR),target)/debug
VENV := target/python-tests
TORCH := $(CURDIR)/target/pytorch

demo: nvrtc
	cargo run --release --quiet -p graphlaunch-cli -- run examples/hotspot/plan.toml --set n=128 --set steps=1000 --report

test: test-rust test-c test-driver test-python test-browser test-interfaces

test-rust: nvrtc
	cargo test --workspace
	tools=$$(scripts/fetch-nvcc) && PATH="$$tools:$$PATH" cargo test --workspace --tests -- --ignored with_nvcc with_ptxas
ifdef RODINIA_DIR
	RODINIA_DIR="$(abspath $(RODINIA_DIR))" cargo test --workspace --test api -- --ignored rodinia --skip gpu
endif
ifdef TRACES_DIR
	TRACES_DIR="$(abspath $(TRACES_DIR))" cargo test --workspace --test explain -- --ignored others::
endif

test-c: nvrtc
	cargo test --workspace --no-run --quiet
	scripts/install-c target/c $(BUILT)/deps/libgraphlaunch_c.so
	crates/capi/tests/run target/c $(BUILT)/graphlaunch cpu

# The tests that need a GPU, on the test driver of docs/test-driver.md, as the oldest and the newest driver at once.
test-driver: nvrtc
	cargo build --workspace --lib --bins --tests --quiet
	scripts/install-c target/c $(BUILT)/deps/libgraphlaunch_c.so
	$(MAKE) --jobs 2 --output-sync=recurse --no-print-directory test-as-driver-12.4 test-as-driver-13.0

# One test at a time, since some watch the whole device's memory, and a fault lasts until the process ends.
test-as-driver-%:
	scripts/with-test-driver $* crates/test-driver/tests/run
	scripts/with-test-driver $* python3 crates/accelerate/tests/compare.py $(BUILT)/graphlaunch
	RODINIA_DIR="$(abspath $(RODINIA_DIR))" cargo test --workspace --test api \
		--config "target.'cfg(unix)'.runner = ['$(CURDIR)/scripts/with-test-driver', '$*']" \
		-- --ignored --test-threads 1 _gpu ::gpu --skip real_gpu $(if $(RODINIA_DIR),,--skip rodinia)
	scripts/with-test-driver $* crates/capi/tests/run target/c $(BUILT)/graphlaunch test-driver

test-python: nvrtc
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet pytest numpy
	wheel=$$(scripts/build-wheel target/wheel --debug) && $(VENV)/bin/pip install --quiet --force-reinstall --no-deps "$$wheel"
	$(VENV)/bin/python -m pytest -q crates/python/tests
	cargo build --workspace --lib --quiet
	GRAPHLAUNCH_REQUIRE_GPU=1 scripts/with-test-driver 13.0 $(VENV)/bin/python -m pytest -q crates/python/tests/test_captures.py

# The tests that test-python skips for want of PyTorch, with conda-forge's build for the host. It needs micromamba.
test-pytorch: test-python
	test -x $(TORCH)/bin/pytest || micromamba create --quiet --yes -p $(TORCH) -c conda-forge python=3.12 pytorch-cpu pytest pip
	$(TORCH)/bin/pip install --quiet --force-reinstall --no-deps target/wheel/graphlaunch-*.whl
	OMP_NUM_THREADS=1 $(TORCH)/bin/python -m pytest -q -m "not gpu" -k "not pretend" \
		$(addprefix crates/python/tests/test_,accessors.py barriers.py breaks.py constants.py export_state.py graphed.py lifting.py loops.py \
			repeat.py stale_replays.py tiling.py training.py)

# The page of `explain --html`, in the Chromium on PATH.
test-browser:
ifeq ($(shell command -v chromium),)
	@echo "skipped the page's tests: chromium is not on PATH"
else
	cargo build --workspace --lib --bins --quiet
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet pytest playwright
	GRAPHLAUNCH=$(BUILT)/graphlaunch $(VENV)/bin/python -m pytest -q -p no:cacheprovider crates/explain/tests/browser
endif

# At a release, record-interfaces makes the present interfaces those that test-interfaces holds to.
test-interfaces record-interfaces: nvrtc
	cargo test --workspace --no-run --quiet
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -r interfaces/requirements.txt
	$(VENV)/bin/python interfaces/guard.py $(BUILT) $(if $(filter record-%,$@),--record)

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --all-features -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --workspace --all-features --no-deps

header:
	GRAPHLAUNCH_WRITE_HEADER=1 cargo test --workspace --test header

nvrtc:
	@scripts/fetch-nvrtc
