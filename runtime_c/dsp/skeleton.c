/* The DSP's end of FastRPC. It takes nothing on trust from the host.
 * The host gives each load its own copy of this library, so there is one session. */
#include "skeleton.h"

#include <stdbool.h>

#include "../fastrpc.h"

#define VECTOR_BYTES 128
#define HANDLE 1

static const xnnc_dsp_program* const program = &xnnc_generated;

static struct {
  void* block; /* NULL unless the session is open. */
  uint8_t* weights;
  bool is_loaded;
} session;

/* Only the emulator has this register, and the host asks for counts of no other DSP. */
static uint32_t packets_so_far(void) {
  register uint32_t packets __asm__("r0");
  __asm__ volatile(".word 0x6a14c000" : "=r"(packets) : : "memory"); /* r0 = c20, which LLVM cannot spell. */
  return packets;
}

void xnnc_launch(const xnnc_call* call, size_t step, xnnc_kernel* kernel, int64_t tasks, const int64_t* arguments) {
  int32_t notes[2] = {0}; /* Unread: no operator that reads an index from data is offloaded. */
  const uint32_t start = call->packets ? packets_so_far() : 0;
  kernel(arguments, call->scratch, notes, 0, tasks);
  if (call->packets) call->packets[step] = packets_so_far() - start;
}

static bool holds(const rpc_argument* argument, size_t bytes, size_t alignment) {
  const uintptr_t address = (uintptr_t)argument->buffer.data;
  return argument->buffer.bytes == bytes && address && address % alignment == 0;
}

static int open_session(rpc_argument* arguments) {
  if (!holds(&arguments[0], sizeof(uint32_t), sizeof(uint32_t))) return RPC_BAD_PARAMETER;
  if (!holds(&arguments[1], *(const uint32_t*)arguments[0].buffer.data, 1)) return RPC_BAD_PARAMETER;
  if (session.block) return RPC_BAD_STATE;
  session.block = malloc(VECTOR_BYTES + program->weight_bytes + program->arena_bytes + program->scratch_bytes);
  if (!session.block) return RPC_NO_MEMORY;
  session.weights = __builtin_align_up((uint8_t*)session.block, VECTOR_BYTES);
  arguments[2].handle = HANDLE;
  return 0;
}

static int close_session(void) {
  free(session.block);
  session.block = NULL;
  session.is_loaded = false;
  return 0;
}

static int load(const rpc_argument* weights) {
  if (!holds(weights, program->weight_bytes, 1)) return RPC_BAD_PARAMETER;
  memcpy(session.weights, weights->buffer.data, program->weight_bytes);
  session.is_loaded = true;
  return 0;
}

static int run(const rpc_argument* arguments) {
  const rpc_argument *number = arguments, *inputs = number + 1, *outputs = number + 2, *packets = number + 3;
  if (!session.is_loaded) return RPC_BAD_STATE;
  if (!holds(number, sizeof(uint32_t), sizeof(uint32_t))) return RPC_BAD_PARAMETER;
  const uint32_t index = *(const uint32_t*)number->buffer.data;
  if (index >= program->region_count) return RPC_BAD_PARAMETER;
  const xnnc_dsp_region* region = &program->regions[index];
  const bool is_counted = packets->buffer.bytes != 0;
  if (!holds(inputs, region->input_bytes, VECTOR_BYTES) || !holds(outputs, region->output_bytes, VECTOR_BYTES) ||
      (is_counted && !holds(packets, region->kernel_count * sizeof(uint32_t), sizeof(uint32_t)))) {
    return RPC_BAD_PARAMETER;
  }
  uint8_t* arena = session.weights + program->weight_bytes;
  region->run(&(xnnc_call){session.weights, arena, arena + program->arena_bytes, inputs->buffer.data,
                           outputs->buffer.data, is_counted ? packets->buffer.data : NULL});
  return 0;
}

static int dispatch(uint64_t handle, uint32_t scalars, rpc_argument* arguments) {
  if (!arguments) return RPC_BAD_PARAMETER;
  if (scalars == RPC_OPEN) return open_session(arguments);
  if (!session.block || (scalars == RPC_CLOSE ? arguments[0].handle : handle) != HANDLE) return RPC_BAD_HANDLE;
  switch (scalars) {
    case RPC_CLOSE: return close_session();
    case XNNC_RPC_LOAD: return load(arguments);
    case XNNC_RPC_RUN: return run(arguments);
    default: return RPC_UNSUPPORTED;
  }
}

__attribute__((visibility("default"))) int xnnc_skel_handle_invoke(uint64_t handle, uint32_t scalars,
                                                                   rpc_argument* arguments) {
  const int error = dispatch(handle, scalars, arguments);
  return error ? RPC_ON_DSP + error : 0;
}
