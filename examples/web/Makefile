# `make` writes the page and its model into OUT. `make serve` does that, and serves them at http://127.0.0.1:8000.
PLANISH ?= planish
OUT ?= ../../target/examples/web
DEMO := ../../crates/planish/demo

page:
	$(PLANISH) quantize $(DEMO)/digits.tflite --calibration $(DEMO)/digits.npz -o $(OUT)/digits.tflite
	$(PLANISH) compile $(OUT)/digits.tflite --target wasm32 -o $(OUT)/digits.wasm
	cp index.html draw.js $(OUT)

serve: page
	python3 -m http.server --bind 127.0.0.1 --directory $(OUT) 8000

.PHONY: page serve
