#include <stdio.h>

#include "first_xnnc.h"
#include "second_xnnc.h"
#include "third_one_xnnc.h"

int main(void) {
  float x[8] = {0, 1, 2, 3, 4, 5, 6, 7}, y[3][6];
  const void* inputs[] = {x};
  xnnc_model *first, *second, *third;

  if (first_xnnc_create(2, &first) || second_xnnc_create(1, &second) || third_one_xnnc_create(1, &third)) return 1;
  if (first_xnnc_run(first, inputs, (void*[]){y[0]}) || second_xnnc_run(second, inputs, (void*[]){y[1]}) ||
      third_one_xnnc_run(third, inputs, (void*[]){y[2]})) {
    return 2;
  }
  for (int i = 0; i < 18; i++) printf("%.9g\n", y[i / 6][i % 6]);
  first_xnnc_destroy(first);
  second_xnnc_destroy(second);
  third_one_xnnc_destroy(third);
  return 0;
}
