/* Classifies one image with the model that it is linked to: classify PIXELS.
 * PIXELS holds the model's input, as raw float32. */
#include <stdio.h>
#include <stdlib.h>

#include "xnnc.h"

static int fail(const char* why) {
  fprintf(stderr, "classify: %s\n", why);
  return 1;
}

static size_t count_elements(const xnnc_tensor* tensor) {
  size_t count = 1;
  for (size_t axis = 0; axis < tensor->rank; axis++) count *= (size_t)tensor->shape[axis];
  return count;
}

int main(int argc, char** argv) {
  if (argc != 2) return fail("usage: classify PIXELS");
  if (xnnc_format_version() != XNNC_FORMAT_VERSION) return fail("the library is of another version");
  xnnc_model* model;
  if (xnnc_create(/*threads=*/0, &model) != XNNC_OK) return fail(xnnc_last_error());

  const size_t count = count_elements(xnnc_input(model, 0));
  float* pixels = malloc(count * sizeof *pixels);
  FILE* file = fopen(argv[1], "rb");
  if (!pixels || !file || fread(pixels, sizeof *pixels, count, file) != count) return fail("cannot read the pixels");
  fclose(file);

  /* Given no buffers for the outputs, the model keeps them until its next run. */
  if (xnnc_run(model, (const void*[]){pixels}, NULL) != XNNC_OK) return fail(xnnc_last_error());
  const xnnc_tensor* output = xnnc_output(model, 0);
  const float* logits = output->data;
  size_t best = 0;
  for (size_t i = 1; i < count_elements(output); i++) {
    if (logits[i] > logits[best]) best = i;
  }
  printf("class %zu, logit %.4f\n", best, logits[best]);

  free(pixels);
  xnnc_destroy(model);
  return 0;
}
