/* What the two halves of the emulator say to each other over a socket.
 *
 * A buffer travels as a uint32_t length and its bytes. The host first sends two: the skeleton's
 * file and the name of its entry. The DSP answers with an int32_t status. Then, for each call,
 * the host sends a `wire_call`, the input buffers, the length of each output buffer and the
 * handles. The DSP answers with the status, the bytes of each output buffer and the handles. */
#ifndef XNNC_WIRE_H
#define XNNC_WIRE_H

#include "../fastrpc.h"

typedef struct wire_call {
  uint64_t handle;
  uint64_t scalars;
} wire_call;

#endif
