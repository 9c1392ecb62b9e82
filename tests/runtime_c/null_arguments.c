/* Passes NULL wherever a pointer is taken. */
#include "user.h"

#define REFUSED(call) CHECK((call) == XNNC_BAD_INPUT && strstr(xnnc_last_error(), "is NULL"))

int main(void) {
  read_example();
  CHECK(strcmp(xnnc_last_error(), "") == 0);
  REFUSED(xnnc_create(1, NULL));
  REFUSED(xnnc_set_shapes(NULL, NULL));
  REFUSED(xnnc_run(NULL, NULL, NULL));
  CHECK(!xnnc_input_count(NULL) && !xnnc_output_count(NULL) && !xnnc_input(NULL, 0) && !xnnc_output(NULL, 0));
  xnnc_profile(NULL, NULL);
  xnnc_destroy(NULL);

  xnnc_model* model;
  CHECK(xnnc_create(2, &model) == XNNC_OK && run_rows(model, 0, 1) == XNNC_OK);
  REFUSED(xnnc_run(model, NULL, NULL));
  REFUSED(xnnc_run(model, (const void*[]){NULL}, NULL));
  REFUSED(xnnc_set_shapes(model, NULL));
  REFUSED(xnnc_set_shapes(model, (const int64_t*[]){NULL}));
  CHECK(run_rows(model, 0, 2) == XNNC_OK);
  xnnc_destroy(model);
}
