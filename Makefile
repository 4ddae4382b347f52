# Every target sets up what it needs, inside this folder.
# A Python that is named, as in `make test PYTHON=python3.15`, gets an environment of its own.
ifdef PYTHON
SUFFIX := -$(shell $(PYTHON) -c 'import sys; print(sys.version.split()[0] + sys.abiflags)')
endif
PYTHON ?= python3
VENV := .venv$(SUFFIX)
BIN := $(VENV)/bin
NATIVE := $(shell find native -type f) pyproject.toml
BUILD_TOOLS := scikit-build-core numpy cmake ninja
# Without isolation and with a lasting build folder, only changed sources are compiled again.
INSTALL = PATH="$(CURDIR)/$(1)/bin:$$PATH" $(1)/bin/pip install -q --no-build-isolation \
	-Cbuild-dir=build/$(2)

.PHONY: demo docs test test-cupy lint sanitize bench conformance conformance-nnp conformance-onnx conformance-pretrained conformance-libraries clean
PLATFORM_TESTS := test-windows test-arm test-clang test-wheel test-lowest
.PHONY: $(PLATFORM_TESTS)

demo: $(VENV)/demo.stamp
	$(BIN)/kusari demo

# A broken link, or a public name without an entry, is a warning, and so an error.
docs: $(VENV)/docs.stamp
	rm -rf site build/doctrees
	$(BIN)/sphinx-build -q -W -c docs/site -d build/doctrees docs site
	@echo "Open site/index.html."

test: $(VENV)/test.stamp
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest -q -n auto $(ARGS)

test-cupy: $(VENV)/test.stamp build/cupy/ready
	PYTHONPATH=build/cupy LD_LIBRARY_PATH=build/cupy/nvidia/cuda_nvrtc/lib \
		$(BIN)/pytest -q -n auto tests/idle_gpu/test_*.py

$(PLATFORM_TESTS): test-%: .venv-platforms/ready
	@platforms/$*.sh $(ARGS)

lint: $(VENV)/test.stamp $(VENV)/lint.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --strict --follow-imports=silent examples/typed.py
	$(BIN)/lint-imports

# Python itself is not instrumented, so the runtimes are preloaded and its leaks are ignored.
# ThreadSanitizer needs addresses that are not randomized, and cannot follow OpenBLAS's threads.
SANITIZED = $(call INSTALL,.venv-sanitize,sanitize-$(1)) "-Ccmake.define.KUSARI_SANITIZE=$(2)" \
	-Ccmake.build-type=RelWithDebInfo ".[safetensors,scipy]" pytest pytest-timeout pytest-xdist
PRELOAD = LD_PRELOAD="$$($(CXX) -print-file-name=lib$(1).so) $$($(CXX) -print-file-name=libstdc++.so)"
KERNEL_TESTS := .venv-sanitize/bin/python -m pytest -q -n auto --capture=sys --timeout 900 \
	tests/kernels tests/compiler
comma := ,
sanitize: .venv-sanitize/ready
	$(call SANITIZED,asan,address$(comma)undefined)
	$(call PRELOAD,asan) ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 $(KERNEL_TESTS)
	$(call SANITIZED,tsan,thread)
	setarch -R env $(call PRELOAD,tsan) OPENBLAS_NUM_THREADS=1 \
		TSAN_OPTIONS=halt_on_error=1:die_after_fork=0:allocator_may_return_null=1 $(KERNEL_TESTS)

# The libraries of published models would pull in Chainer itself, and OpenVINO its telemetry.
bench: $(VENV)/test.stamp .venv-torch/ready
	$(BIN)/pip install -q requests && $(BIN)/pip install -q --no-deps chainercv2==0.0.62 openvino
	.venv-torch/bin/pip install -q --no-deps pytorchcv==0.0.67
	$(BIN)/python -m benchmarks --torch .venv-torch/bin/python $(ARGS)

# Chainer 7.8.1 needs Python 3.11; CHAINER_PYTHON names one that is not on PATH.
conformance: $(VENV)/test.stamp .venv-chainer/ready conformance-nnp conformance-pretrained \
		conformance-onnx
	$(BIN)/python -m conformance.compare .venv-chainer/bin/python $(ARGS)

# NNabla 1.39 needs Python 3.10: one on PATH, one that NNABLA_PYTHON names, or micromamba.
conformance-nnp: $(VENV)/test.stamp .venv-nnabla/ready
	$(BIN)/python -m conformance.nnp_functions .venv-nnabla/bin/python
	$(BIN)/python -m conformance.nnp_exports .venv-nnabla/bin/python

# Downloads four models from the Hugging Face hub, 0.6 GB in all.
conformance-pretrained: $(VENV)/test.stamp .venv-torch/makers
	$(BIN)/python -m conformance.pretrained .venv-torch/bin/python

# The second line downloads six files from the Hugging Face hub, 0.4 GB in all.
conformance-onnx: $(VENV)/test.stamp .venv-torch/makers
	$(BIN)/python -m conformance.torch_exports .venv-torch/bin/python
	$(BIN)/pip install -q huggingface_hub && $(BIN)/python -m conformance.published_onnx

conformance-libraries: .venv-chainer/libraries .venv-libraries/libraries
	.venv-libraries/bin/pip install -q '.[compat,onnx]'
	conformance/check-libraries.sh .venv-chainer .venv-libraries

clean:
	rm -rf build site docs/generated .venv .venv-*

$(VENV)/ready .venv-sanitize/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q 'pip>=23.1' $(BUILD_TOOLS)
	touch $@

$(VENV)/%.stamp: $(VENV)/ready $(NATIVE)
	@echo "Building Kusari; the first time takes a minute or two."
	$(call INSTALL,$(VENV),editable$(SUFFIX)) -e '.[$*]'
	$(BIN)/python -m compileall -q src
	touch $@

# Outside .venv, where `make test` would take it for a broken installation.
build/cupy/ready: $(VENV)/ready tests/idle_gpu/requirements.txt
	$(BIN)/pip install -q --no-deps --no-compile --upgrade --target $(@D) -r $(word 2,$^)
	touch $@

.venv-platforms/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q 'pip>=23.1' $(BUILD_TOOLS) abi3audit auditwheel patchelf uv \
		$$(grep -o 'ziglang==[0-9.]*' $<)
	touch $@

.venv-torch/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q torch==2.13.0 numpy
	touch $@

.venv-torch/makers: .venv-torch/ready
	$(@D)/bin/pip install -q torch==2.13.0 timm transformers onnx onnxscript
	touch $@

.venv-chainer/ready:
	conformance/install-chainer.sh $(@D)
	touch $@

.venv-nnabla/ready:
	conformance/install-nnabla.sh $(@D)
	touch $@

.venv-libraries/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q numpy
	touch $@

.venv-chainer/libraries .venv-libraries/libraries: %/libraries: %/ready
	conformance/install-libraries.sh $(@D)
	touch $@
