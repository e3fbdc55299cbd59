# Needs Rust, a C compiler and Python's pip. NVRTC is fetched if this machine has none.
# With RODINIA_DIR set to Rodinia's data folder, `make test` also checks against its reference outputs.

.PHONY: demo test lint nvrtc

demo: nvrtc
	cargo run --release --quiet -p graphlaunch-cli -- run examples/hotspot/plan.toml --set n=128 --set steps=1000 --report

test: nvrtc
	cargo test --workspace
ifdef RODINIA_DIR
	RODINIA_DIR="$(abspath $(RODINIA_DIR))" cargo test --workspace --test api -- --ignored rodinia --skip gpu
endif

lint:
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --all-features -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --workspace --all-features --no-deps

nvrtc:
	@scripts/fetch-nvrtc
