/* Creates and runs a model in unusual floating-point modes. */
#define _GNU_SOURCE
#include <fenv.h>
#include <xmmintrin.h>

#include "user.h"

#define FLUSH_DENORMALS 0x8040

static void check_mode(int rounding, int traps, int raised, unsigned flushing) {
  fesetenv(FE_DFL_ENV);
  fesetround(rounding);
  feraiseexcept(raised);
  feenableexcept(traps);
  _mm_setcsr(_mm_getcsr() | flushing);
  const unsigned before = _mm_getcsr();
  xnnc_model* model;
  CHECK(xnnc_create(3, &model) == XNNC_OK && run_rows(model, 0, MOST_ROWS) == XNNC_OK);
  CHECK(run_rows(model, 0, -1) == XNNC_BAD_INPUT);
  xnnc_destroy(model);
  CHECK(_mm_getcsr() == before && fegetround() == rounding && fegetexcept() == traps);
  CHECK(fetestexcept(FE_ALL_EXCEPT) == raised);
}

int main(void) {
  read_example();
  check_mode(FE_TONEAREST, 0, 0, 0);
  check_mode(FE_TONEAREST, 0, FE_DIVBYZERO, FLUSH_DENORMALS);
  check_mode(FE_UPWARD, 0, 0, 0);
  check_mode(FE_TOWARDZERO, FE_ALL_EXCEPT, 0, 0);
}
