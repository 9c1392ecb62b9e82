/* Loops that keep one core's multipliers, or its path to memory, as busy as they can be. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512BW__)
#define VECTOR_BYTES 64
#define FLOAT_STEP "vfmadd231ps %1, %1, %0"
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define FLOAT_STEP "vfmadd231ps %1, %1, %0"
#elif defined(__aarch64__)
#define VECTOR_BYTES 16
#define FLOAT_STEP "fmla %0.4s, %1.4s, %1.4s"
#else
#error "the peaks are written for AVX2, AVX-512 and AArch64"
#endif

/* The widest integer multiply-add that cannot saturate, and its products for each 32-bit lane. */
#if defined(__AVX512VNNI__)
#define INTEGER_STEP "vpdpbusd %1, %1, %0"
#define INTEGER_PRODUCTS 4
#elif defined(__AVXVNNI__)
#define INTEGER_STEP "%{vex%} vpdpbusd %1, %1, %0"
#define INTEGER_PRODUCTS 4
#elif defined(__AVX2__)
#define INTEGER_STEP "vpmaddwd %2, %2, %1\n vpaddd %1, %0, %0"
#define INTEGER_PRODUCTS 2
#elif defined(__ARM_FEATURE_DOTPROD)
#define INTEGER_STEP "sdot %0.4s, %1.16b, %1.16b"
#define INTEGER_PRODUCTS 4
#else
#define INTEGER_STEP "smlal %0.4s, %1.4h, %1.4h"
#define INTEGER_PRODUCTS 1
#endif

#if defined(__aarch64__)
#define REGISTER "w"
#else
#define REGISTER "x"
#endif

typedef float vector __attribute__((vector_size(VECTOR_BYTES), aligned(4)));
enum { LANES = VECTOR_BYTES / 4, CHAINS = 12 /* Enough to hide the latency. */ };

#define REPEAT(step, rounds)                                                              \
  vector sums[CHAINS] = {0}, scratch = {0};                                               \
  const vector operand = {0};                                                             \
  for (int64_t round = 0; round < (rounds); round++) {                                    \
    _Pragma("unroll") for (int i = 0; i < CHAINS; i++) {                                  \
      __asm__ volatile(step : "+" REGISTER(sums[i]), "+&" REGISTER(scratch) : REGISTER(operand)); \
    }                                                                                     \
  }

/* Each returns the multiply-accumulates that it did. */
int64_t multiply_floats(int64_t rounds) {
  REPEAT(FLOAT_STEP, rounds)
  return rounds * CHAINS * LANES;
}

int64_t multiply_integers(int64_t rounds) {
  REPEAT(INTEGER_STEP, rounds)
  return rounds * CHAINS * LANES * INTEGER_PRODUCTS;
}

/* Neither way of copying is the faster at every size. `bytes` is a multiple of a vector's. */
void copy_by_libc(void* to, const void* from, int64_t bytes, int64_t rounds) {
  for (int64_t round = 0; round < rounds; round++) {
    memcpy(to, from, bytes);
    __asm__ volatile("" ::: "memory");
  }
}

__attribute__((no_builtin("memcpy")))
void copy_by_vectors(vector* to, const vector* from, int64_t bytes, int64_t rounds) {
  for (int64_t round = 0; round < rounds; round++) {
    _Pragma("unroll 4") for (int64_t i = 0; i < bytes / VECTOR_BYTES; i++) to[i] = from[i];
    __asm__ volatile("" ::: "memory");
  }
}
