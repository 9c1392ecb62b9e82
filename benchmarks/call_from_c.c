/* Prints the mean nanoseconds of a run of a library with one small float input and output. */
#include <stdio.h>
#include <time.h>

#include "xnnc.h"

enum { RUNS = 100000, MOST_ELEMENTS = 64 };

static double nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(void) {
  static float input[MOST_ELEMENTS], output[MOST_ELEMENTS];
  const void* inputs[] = {input};
  void* outputs[] = {output};
  xnnc_model* model = NULL;
  xnnc_status status = xnnc_create(1, &model);
  const double start = nanoseconds();
  for (int run = 0; run < RUNS && status == XNNC_OK; run++) {
    status = xnnc_run(model, inputs, outputs);
  }
  if (status != XNNC_OK) {
    fprintf(stderr, "%s\n", xnnc_last_error());
    return 1;
  }
  printf("%f\n", (nanoseconds() - start) / RUNS);
  xnnc_destroy(model);
  return 0;
}
