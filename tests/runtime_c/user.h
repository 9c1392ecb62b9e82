/* What the programs here share. Their model takes and gives floats of shape [n, 8, 16, 16]. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "xnnc.h"

#define ROW (8 * 16 * 16)
#define MOST_ROWS 4

#define CHECK(condition)                                                                            \
  do {                                                                                              \
    if (condition) break;                                                                           \
    fprintf(stderr, "%s:%d: %s (last error: %s)\n", __FILE__, __LINE__, #condition, xnnc_last_error()); \
    _Exit(1);                                                                                       \
  } while (0)

static float x[MOST_ROWS * ROW], y[MOST_ROWS * ROW];

/* The test has put an input and its right output on stdin. */
static inline void read_example(void) { CHECK(fread(x, sizeof x, 1, stdin) && fread(y, sizeof y, 1, stdin)); }

/* Runs some rows of the example. If that succeeds, the answer must be right in every bit. */
static inline xnnc_status run_rows(xnnc_model* model, int first, int64_t rows) {
  xnnc_status status = xnnc_set_shapes(model, (const int64_t*[]){(int64_t[]){rows, 8, 16, 16}});
  if (status == XNNC_OK) status = xnnc_run(model, (const void*[]){x + first * ROW}, NULL);
  if (status == XNNC_OK) CHECK(memcmp(xnnc_output(model, 0)->data, y + first * ROW, rows * ROW * sizeof *y) == 0);
  return status;
}
