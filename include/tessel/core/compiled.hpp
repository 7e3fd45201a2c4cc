// The switches of the compiled library. Without TESSEL_COMPILED, tessel is header-only.
//
// Define TESSEL_COMPILED in every file of a program, and include <tessel/implementation.hpp> in
// one. With no value it means every family of ops. To build only some, give it their sum:
//
//     -DTESSEL_COMPILED=TESSEL_FAMILY_DENSE+TESSEL_FAMILY_SOFTMAX
//
// The ops of the other families stay header-only. CMake's tessel::compiled does all of this.
#pragma once

// NOLINTBEGIN(modernize-macro-to-enum): the preprocessor reads these.
#define TESSEL_FAMILY_RUNTIME 2 // the pool, the threads and copies; always compiled
#define TESSEL_FAMILY_FILES 4   // the file formats; always compiled
#define TESSEL_FAMILY_ELEMENTWISE 8
#define TESSEL_FAMILY_DENSE 16
#define TESSEL_FAMILY_SOFTMAX 32
#define TESSEL_FAMILY_TRAINING 64
#define TESSEL_FAMILY_NN 128
#define TESSEL_FAMILY_ALGORITHMS 256
#define TESSEL_FAMILY_LANGUAGE 512
#define TESSEL_FAMILY_QUANTIZED 1024
#define TESSEL_FAMILY_PROGRAMS 2048 // the kernels of elementwise programs
#define TESSEL_FAMILY_ARRAYS 4096
#define TESSEL_FAMILY_CONVOLUTION 8192
#define TESSEL_FAMILY_IMAGES 16384  // pooling, resizing, and the norms over channels
#define TESSEL_FAMILY_MODULES 32768 // modules, and the array functions that they call
#define TESSEL_FAMILY_FFT 65536     // transforms, and the signal functions
#define TESSEL_FAMILY_LINALG 131072
#define TESSEL_FAMILY_SPARSE 262144
#define TESSEL_FAMILY_ONNX 524288
#define TESSEL_FAMILY_LM 1048576 // language models, on token ids
// NOLINTEND(modernize-macro-to-enum)

// The families that a program asks for bring in those whose code they call.
#ifndef TESSEL_COMPILED
#define TESSEL_COMPILED_FAMILIES 0
#elif (TESSEL_COMPILED + 0) <= 1
#define TESSEL_COMPILED_FAMILIES (~0)
#elif (TESSEL_COMPILED) & TESSEL_FAMILY_ONNX
#define TESSEL_COMPILED_FAMILIES ((TESSEL_COMPILED) | (TESSEL_FAMILY_SPARSE - 1))
#elif (TESSEL_COMPILED) & (TESSEL_FAMILY_MODULES | TESSEL_FAMILY_LM)
#define TESSEL_COMPILED_FAMILIES ((TESSEL_COMPILED) | (TESSEL_FAMILY_FFT - 1))
#elif (TESSEL_COMPILED) &                                                                          \
    (TESSEL_FAMILY_ARRAYS | TESSEL_FAMILY_FFT | TESSEL_FAMILY_LINALG | TESSEL_FAMILY_SPARSE)
#define TESSEL_COMPILED_FAMILIES                                                                   \
    ((TESSEL_COMPILED) | (TESSEL_FAMILY_NN - 1) | TESSEL_FAMILY_ALGORITHMS |                       \
     TESSEL_FAMILY_PROGRAMS | TESSEL_FAMILY_ARRAYS)
#elif (TESSEL_COMPILED) & TESSEL_FAMILY_NN
#define TESSEL_COMPILED_FAMILIES ((TESSEL_COMPILED) | (TESSEL_FAMILY_NN - 1))
#else
#define TESSEL_COMPILED_FAMILIES ((TESSEL_COMPILED) | TESSEL_FAMILY_RUNTIME | TESSEL_FAMILY_FILES)
#endif

/// Whether the program takes a family from the compiled library.
#define TESSEL_COMPILES(family) ((TESSEL_COMPILED_FAMILIES & TESSEL_FAMILY_##family) != 0)

// The families whose code this file holds.
#ifdef TESSEL_IMPLEMENTATION
#define TESSEL_IMPLEMENTED (TESSEL_COMPILED_FAMILIES & (TESSEL_IMPLEMENTATION))
#else
#define TESSEL_IMPLEMENTED 0
#endif
#define TESSEL_IMPLEMENTS(family) ((TESSEL_IMPLEMENTED & TESSEL_FAMILY_##family) != 0)

// A large function that a header defines is not worth inlining. nvcc 12 marks its earlier
// declaration inline too, and GCC would then warn about the attribute.
#if defined(__NVCC__) && __CUDACC_VER_MAJOR__ < 13
#define TESSEL_IN_HEADER inline
#else
#define TESSEL_IN_HEADER __attribute__((noinline)) inline
#endif

// A function that is not a template is declared as usual, and defined with TESSEL_ONCE in a section
// under `#if TESSEL_DEFINES(family)`. In a header-only program, that makes it inline.
#ifdef TESSEL_COMPILED
#define TESSEL_ONCE
#define TESSEL_DEFINES(family) ((TESSEL_IMPLEMENTED & TESSEL_FAMILY_##family) != 0)
#else
#define TESSEL_ONCE TESSEL_IN_HEADER
#define TESSEL_DEFINES(family) 1
#endif

// The same for the functions on arrays, which stay inline in a library that leaves their family
// out.
#if TESSEL_COMPILES(ARRAYS)
#define TESSEL_ARRAYS_ONCE
#define TESSEL_DEFINES_ARRAYS TESSEL_IMPLEMENTS(ARRAYS)
#else
#define TESSEL_ARRAYS_ONCE TESSEL_IN_HEADER
#define TESSEL_DEFINES_ARRAYS 1 // NOLINT(modernize-macro-to-enum): `#if` tests it
#endif
#if TESSEL_COMPILES(MODULES)
#define TESSEL_MODULES_ONCE
#define TESSEL_DEFINES_MODULES TESSEL_IMPLEMENTS(MODULES)
#else
#define TESSEL_MODULES_ONCE TESSEL_IN_HEADER
#define TESSEL_DEFINES_MODULES 1 // NOLINT(modernize-macro-to-enum): `#if` tests it
#endif
#if TESSEL_COMPILES(ONNX)
#define TESSEL_ONNX_ONCE
#define TESSEL_DEFINES_ONNX TESSEL_IMPLEMENTS(ONNX)
#else
#define TESSEL_ONNX_ONCE TESSEL_IN_HEADER
#define TESSEL_DEFINES_ONNX 1 // NOLINT(modernize-macro-to-enum): `#if` tests it
#endif
#if TESSEL_COMPILES(FFT)
#define TESSEL_FFT_ONCE
#define TESSEL_DEFINES_FFT TESSEL_IMPLEMENTS(FFT)
#else
#define TESSEL_FFT_ONCE TESSEL_IN_HEADER
#define TESSEL_DEFINES_FFT 1 // NOLINT(modernize-macro-to-enum): `#if` tests it
#endif
#if TESSEL_COMPILES(LINALG)
#define TESSEL_LINALG_ONCE
#define TESSEL_DEFINES_LINALG TESSEL_IMPLEMENTS(LINALG)
#else
#define TESSEL_LINALG_ONCE TESSEL_IN_HEADER
#define TESSEL_DEFINES_LINALG 1 // NOLINT(modernize-macro-to-enum): `#if` tests it
#endif
#if TESSEL_COMPILES(SPARSE)
#define TESSEL_SPARSE_ONCE
#define TESSEL_DEFINES_SPARSE TESSEL_IMPLEMENTS(SPARSE)
#else
#define TESSEL_SPARSE_ONCE TESSEL_IN_HEADER
#define TESSEL_DEFINES_SPARSE 1 // NOLINT(modernize-macro-to-enum): `#if` tests it
#endif
#if TESSEL_COMPILES(LM)
#define TESSEL_LM_ONCE
#define TESSEL_DEFINES_LM TESSEL_IMPLEMENTS(LM)
#else
#define TESSEL_LM_ONCE TESSEL_IN_HEADER
#define TESSEL_DEFINES_LM 1 // NOLINT(modernize-macro-to-enum): `#if` tests it
#endif

// A template is instantiated explicitly, behind its family's macro. That is `extern` in every file
// but the one that holds the family.
#if TESSEL_IMPLEMENTS(RUNTIME)
#define TESSEL_EXTERN_RUNTIME
#else
#define TESSEL_EXTERN_RUNTIME extern
#endif
#if TESSEL_IMPLEMENTS(ELEMENTWISE)
#define TESSEL_EXTERN_ELEMENTWISE
#else
#define TESSEL_EXTERN_ELEMENTWISE extern
#endif
#if TESSEL_IMPLEMENTS(DENSE)
#define TESSEL_EXTERN_DENSE
#else
#define TESSEL_EXTERN_DENSE extern
#endif
#if TESSEL_IMPLEMENTS(SOFTMAX)
#define TESSEL_EXTERN_SOFTMAX
#else
#define TESSEL_EXTERN_SOFTMAX extern
#endif
#if TESSEL_IMPLEMENTS(TRAINING)
#define TESSEL_EXTERN_TRAINING
#else
#define TESSEL_EXTERN_TRAINING extern
#endif
#if TESSEL_IMPLEMENTS(NN)
#define TESSEL_EXTERN_NN
#else
#define TESSEL_EXTERN_NN extern
#endif
#if TESSEL_IMPLEMENTS(ALGORITHMS)
#define TESSEL_EXTERN_ALGORITHMS
#else
#define TESSEL_EXTERN_ALGORITHMS extern
#endif
#if TESSEL_IMPLEMENTS(LANGUAGE)
#define TESSEL_EXTERN_LANGUAGE
#else
#define TESSEL_EXTERN_LANGUAGE extern
#endif
#if TESSEL_IMPLEMENTS(QUANTIZED)
#define TESSEL_EXTERN_QUANTIZED
#else
#define TESSEL_EXTERN_QUANTIZED extern
#endif
#if TESSEL_IMPLEMENTS(ARRAYS)
#define TESSEL_EXTERN_ARRAYS
#else
#define TESSEL_EXTERN_ARRAYS extern
#endif
#if TESSEL_IMPLEMENTS(CONVOLUTION)
#define TESSEL_EXTERN_CONVOLUTION
#else
#define TESSEL_EXTERN_CONVOLUTION extern
#endif
#if TESSEL_IMPLEMENTS(IMAGES)
#define TESSEL_EXTERN_IMAGES
#else
#define TESSEL_EXTERN_IMAGES extern
#endif
#if TESSEL_IMPLEMENTS(FFT)
#define TESSEL_EXTERN_FFT
#else
#define TESSEL_EXTERN_FFT extern
#endif
#if TESSEL_IMPLEMENTS(LINALG)
#define TESSEL_EXTERN_LINALG
#else
#define TESSEL_EXTERN_LINALG extern
#endif
#if TESSEL_IMPLEMENTS(SPARSE)
#define TESSEL_EXTERN_SPARSE
#else
#define TESSEL_EXTERN_SPARSE extern
#endif

#if defined(TESSEL_COMPILED_FOR_CPU) && defined(TESSEL_BACKEND_CUDA)
#error "this target uses CUDA, but links the CPU's compiled library: link tessel::compiled_cuda"
#endif
