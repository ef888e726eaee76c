PYTHON ?= python3
DATA ?= data
BIN := .venv/bin
WEIGHTS := textcrf_torch/weights
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

PRESETS := recognizer default peng2011 zhang2011

.PHONY: demo test lint weights fonts tesseract

demo: .venv/installed
	$(BIN)/textcrf demo

test: .venv/installed tesseract
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Trains every weights file, or one as in `make weights-default`. docs/training.md says what $(DATA) must hold.
weights: $(addprefix weights-,language-models $(PRESETS) strokes)

weights-language-models: .venv/installed
	$(BIN)/python -m textcrf_torch.training.recognition.language_models $(DATA)/sentences $(WEIGHTS) \
	  --words $(DATA)/fonts/usr/share/dict/american-english

$(addprefix weights-,$(PRESETS)): weights-%: .venv/installed
	$(BIN)/textcrf train --config $* --data.root $(DATA) --model.output $(WEIGHTS)/$*.safetensors

weights-strokes: .venv/installed
	$(BIN)/python -m textcrf_torch.training.strokes $(DATA)/no_text/train $(DATA)/stock_photos/train \
	  $(WEIGHTS)/strokes.safetensors --workers 2

# The fonts that `make weights` renders with. Those of the recognizer alone go under $(DATA)/fonts.
fonts:
	$(SUDO) apt-get install -y $$(cat configs/fonts.txt)
	mkdir -p $(DATA)/fonts
	cd $(DATA)/fonts && apt-get download $$(cat $(CURDIR)/configs/recognizer_fonts.txt) \
	  && for package in *.deb; do dpkg -x $$package .; done
	cd $(DATA)/fonts && npm pack --silent $$(cat $(CURDIR)/configs/recognizer_google_fonts.txt) \
	  && for package in *.tgz; do tar xzf $$package --one-top-level --wildcards '*.ttf'; done

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

tesseract:
	@command -v tesseract >/dev/null \
	  || { command -v apt-get >/dev/null && $(SUDO) apt-get update -qq && $(SUDO) apt-get install -qq -y tesseract-ocr; } \
	  || { command -v dnf >/dev/null && $(SUDO) dnf install -y tesseract; } \
	  || { command -v brew >/dev/null && brew install tesseract; } \
	  || echo "Could not install Tesseract: the tests that need it are skipped."
