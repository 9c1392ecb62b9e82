#include <stdio.h>

#include "xnnc.h"

int main(void) {
  float x[2][4] = {{0, 1, 2, 3}, {4, 5, 6, 7}}, y[2][3];
  const void* inputs[] = {x};
  void* outputs[] = {y};
  xnnc_model* model;

  if (xnnc_format_version() != XNNC_FORMAT_VERSION) return 2;
  if (xnnc_create(2, &model) != XNNC_OK || xnnc_run(model, inputs, outputs) != XNNC_OK) {
    fprintf(stderr, "%s\n", xnnc_last_error());
    return 1;
  }
  puts(xnnc_output(model, 0)->name);
  for (int i = 0; i < 6; i++) printf("%.9g\n", y[i / 3][i % 3]);
  xnnc_destroy(model);
  return 0;
}
