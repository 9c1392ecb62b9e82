/* The one function that float kernels call and the compiler's helpers lack. */

float rintf(float x) {
  const float no_fraction = 0x1p23f, magnitude = __builtin_fabsf(x);
  return magnitude < no_fraction ? __builtin_copysignf(magnitude + no_fraction - no_fraction, x) : x;
}
