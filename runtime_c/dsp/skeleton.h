/* What the DSP's generated code and the skeleton need from each other. */
#ifndef XNNC_SKELETON_H
#define XNNC_SKELETON_H

#include <stddef.h>
#include <stdint.h>

/* From the DSP's own C library, or from the emulator. */
void* malloc(size_t bytes);
void free(void* data);
/* From the compiler's helpers. */
void* memcpy(void* to, const void* from, size_t bytes);

typedef int32_t xnnc_kernel(const int64_t* arguments, void* scratch, int32_t notes[2], int64_t begin, int64_t end);

/* The memory of one run of a region. Each part starts on a vector. */
typedef struct xnnc_call {
  const uint8_t* weights;
  uint8_t* arena;
  uint8_t* scratch;
  const uint8_t* inputs;
  uint8_t* outputs;
  uint32_t* packets; /* NULL unless they are to be counted. */
} xnnc_call;

typedef struct xnnc_dsp_region {
  void (*run)(const xnnc_call* call);
  size_t input_bytes;
  size_t output_bytes;
  size_t kernel_count;
} xnnc_dsp_region;

typedef struct xnnc_dsp_program {
  const xnnc_dsp_region* regions;
  size_t region_count;
  size_t weight_bytes;
  size_t arena_bytes;
  size_t scratch_bytes;
} xnnc_dsp_program;

#pragma GCC visibility push(hidden)
extern const xnnc_dsp_program xnnc_generated;
void xnnc_launch(const xnnc_call* call, size_t step, xnnc_kernel* kernel, int64_t tasks, const int64_t* arguments);
#pragma GCC visibility pop

#endif
