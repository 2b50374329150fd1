RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
PREFIX ?= /usr/local
TRACES ?= ../shared/traces
TENSORFLOW := .venvs/tf-2.22
TORCH_AND_JAX := .venvs/torch-jax
OLDER_TENSORFLOWS := $(patsubst %,.venvs/tf-%/ready,2.3 2.5 2.10 2.11 2.15 2.18)

.PHONY: build install wheel demo shell test test-setup test-matrix test-aarch64 accuracy accuracy-frameworks soak lint bench bench-frameworks bench-batches bench-pool simulator gpu-bundle gpu-check

build:
	cargo build --release --locked

install: build
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)/bin" $(RELEASE)/gpumem
	install -D -m 644 -t "$(DESTDIR)$(PREFIX)/lib" $(RELEASE)/libgpumem.so
	$(if $(DESTDIR),,scripts/register-library "$(PREFIX)/lib")

wheel: .venvs/wheel/ready
	scripts/make-wheel

# Installing TensorFlow takes one core, and so does much of a build. A number after -j would bind cargo.
demo:
	scripts/install-tools demo
	$(MAKE) --no-print-directory -j build $(TENSORFLOW)/ready
	TF_CPP_MIN_LOG_LEVEL=3 $(RELEASE)/gpumem run -- $(TENSORFLOW)/bin/python examples/retracing.py

shell:
	scripts/install-tools shell
	$(MAKE) --no-print-directory -j simulator $(TENSORFLOW)/ready
	@scripts/shell $(RELEASE) || true

test-setup:
	scripts/install-tools test
	$(MAKE) --no-print-directory -j simulator $(TENSORFLOW)/ready $(TORCH_AND_JAX)/ready .venvs/readers/ready $(ALSO)

test: test-setup
	cargo test --workspace --tests --locked

test-matrix: simulator $(TENSORFLOW)/ready $(TORCH_AND_JAX)/ready $(OLDER_TENSORFLOWS)
	cargo test --locked --test e2e -- --ignored --nocapture --skip soak:: --skip injection::

test-aarch64: simulator .venvs/aarch64/ready
	scripts/test-aarch64

accuracy: simulator .venvs/corpus/ready
	cargo build --release --locked --workspace
	$(RELEASE)/gpumem-corpus --python .venvs/corpus/bin/python $(CORPUS_FLAGS)

accuracy-frameworks: simulator $(TORCH_AND_JAX)/ready
	cargo build --release --locked --workspace
	$(RELEASE)/gpumem-corpus --frameworks --python $(TORCH_AND_JAX)/bin/python $(CORPUS_FLAGS)

soak: simulator $(TENSORFLOW)/ready .venvs/soak/ready .venvs/glibc/ready
	FUZZ_ROUNDS=5000 CARGO_PROFILE_DEV_OPT_LEVEL=1 cargo test --locked -p gpumem-export -p gpumem-settings --test fuzz
	FUZZ_ROUNDS=5000 cargo test --locked -p gpumem-holders --test child
	TEST_GLIBC=$(abspath .venvs/glibc/usr/lib/x86_64-linux-gnu) \
		cargo test --locked --test e2e -- hazards:: heap:: kill:: cuda:: pool:: host_limit::
	cargo test --locked --test e2e -- --ignored --nocapture --test-threads 1 soak:: injection::

lint: .venvs/lint/ready
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --all-features --locked -- --deny warnings
	.venvs/lint/bin/ruff check
	.venvs/lint/bin/ruff format --check
	.venvs/lint/bin/mypy

bench: simulator .venvs/bench/ready .venvs/readers/ready
	for name in overhead calls switched shares holders trim reports; do \
		.venvs/bench/bin/python benches/$$name.py $(RELEASE)/libgpumem.so || exit; \
	done
	cargo bench --locked -p gpumem-stacks --features framehop --bench unwinders

bench-frameworks: simulator $(TORCH_AND_JAX)/ready
	$(TORCH_AND_JAX)/bin/python benches/other_frameworks.py $(RELEASE)/libgpumem.so

bench-batches: simulator .venvs/batches/ready
	.venvs/batches/bin/python benches/batches.py $(RELEASE) $(ONLY)

bench-pool: simulator $(TENSORFLOW)/ready
	benches/pool/run $(RELEASE) $(TENSORFLOW) $(wildcard $(TRACES)/*/)

gpu-bundle: simulator
	scripts/make-gpu-bundle $(RELEASE)

gpu-check: gpu-bundle
	$(RELEASE)/gpu-check/run

simulator:
	cargo build --release --locked --workspace --exclude gpumem-corpus
	scripts/install-simulator $(RELEASE)

.venvs/glibc/ready:
	scripts/fetch-debs $(@D) trixie amd64 libc6

.venvs/aarch64/ready:
	scripts/fetch-debs $(@D) bookworm arm64 python3 libstdc++6 libjemalloc2 libtcmalloc-minimal4

.venvs/%/ready: requirements/%.txt
	scripts/make-venv $*
