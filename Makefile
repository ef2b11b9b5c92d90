PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
STAGE := build/typed
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: install demo test test-fast lint

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# Ten photos a class with a backbone, the same with the reduced ResNet18, and that on 3,000 images.
demo: $(INSTALLED)
	$(BIN)/edgecl run examples/photos --backbone auto --device nrf52840 --tasks 4 --out out/backbone
	$(BIN)/edgecl run examples/photos --ram 32MiB --buffer 100KB --macs 330M --tasks 4 --out out/from-scratch
	$(BIN)/edgecl run --ram 32MiB --buffer 100KB --macs 330M --out out/demo

test: $(INSTALLED)
	$(PYTEST)

test-fast: $(INSTALLED)
	$(PYTEST) -m "not slow"

# export/ and firmware_sim/ install inside edgecl. mypy and import-linter do not follow that, so they read a
# staged copy.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(STAGE) && mkdir -p $(STAGE)
	cp -R edgecl bench pyproject.toml $(STAGE) && cp -R export firmware_sim $(STAGE)/edgecl
	cd $(STAGE) && ../../$(BIN)/mypy --cache-dir ../../.mypy_cache edgecl bench
	cd $(STAGE) && ../../$(BIN)/lint-imports --no-cache
