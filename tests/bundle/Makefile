# Rebuilds the CUDA back end of an unpacked bundle from src/, with only nvcc and its host compiler.
#
# Each source is a shared library of its own, and libencore_cuda.so only lists them. So the bundle
# holds every kernel once, and no program has to be linked again.

NVCC ?= nvcc
ARCH ?= native
# Where to look for the headers of cuBLAS, cuDNN and NCCL, after the toolkit.
HEADER_FOLDERS ?=
# More flags for nvcc, such as -lineinfo.
NVCC_FLAGS ?=

tree := src/encore
folders := $(addprefix $(tree)/,cuda cuda/kernels cuda/libraries tests/cuda)
sources := $(filter-out %/absent.cpp,$(wildcard $(folders:=/*.cu) $(folders:=/*.cpp)))
part_of = lib/$(subst /,-,$(1:$(tree)/%=%)).so
parts := $(foreach source,$(sources),$(call part_of,$(source)))

toolkit := $(dir $(realpath $(shell command -v $(NVCC))))..
flags := -std=c++20 -O3 -DNDEBUG -arch=$(ARCH) -Xcompiler=-fPIC,-fno-semantic-interposition -Isrc \
         $(addprefix -isystem=,$(HEADER_FOLDERS)) -DENCORE_TOOLKIT_FOLDER='"$(toolkit)/lib64"' \
         -DENCORE_CUDNN_FOLDER='"$(toolkit)/lib"' $(NVCC_FLAGS)
# With -z now, a function that nothing defines stops a program as it starts.
link = $(CXX) -shared -o $@ -Wl,-soname,$(@F),-z,now
# A part registers its kernels as it loads, so the runtime must have loaded before it.
runtime := $(wildcard lib/libcudart.so.*)

.DELETE_ON_ERROR:

# It depends on the folders too, which change when a source is removed.
lib/libencore_cuda.so: $(parts) $(folders)
	$(link) -Wl,--no-as-needed $(parts) $(runtime)

# The headers that a file includes, directly or not. The bundle comes without nvcc's dependency
# files, so they are read from the text.
includes = $(wildcard $(shell sed -n 's|^\s*.include <\(encore/.*\)>.*|src/\1|p' $1))
headers = $(if $(read.$1),,$(eval read.$1 := yes)$(eval headers.$1 := \
            $(sort $(foreach header,$(call includes,$1),$(header) $(call headers,$(header))))))$(headers.$1)

define part
$(call part_of,$1): $1 $(call headers,$1)
	$$(NVCC) $$(flags) -c $1 -o $$@.o
	$$(link) $$@.o $(runtime)
	@rm $$@.o
endef
$(foreach source,$(sources),$(eval $(call part,$(source))))
