/* Creates and runs the XNNPACK runtimes. They share the model's thread pool and one workspace. */
#include <stdlib.h>

#include "runtime.h"

struct xnnc_region_state {
  xnn_runtime_t runtime;
  xnnc_external* last; /* What the runtime is set up for, if `is_ready`. */
  struct xnn_external_value* values;
  bool is_ready;
};

xnnc_status xnnc_from_xnnpack(enum xnn_status status, const char* what) {
  if (status == xnn_status_success) return XNNC_OK;
  if (status == xnn_status_out_of_memory) return xnnc_fail(XNNC_OUT_OF_MEMORY, "%s: out of memory", what);
  return xnnc_fail(XNNC_INTERNAL, "%s: XNNPACK failed with status %d", what, (int)status);
}

static _Thread_local struct widened {
  struct widened* next;
  float values[];
}* widened;

const float* xnnc_widen(const void* halves, size_t count) {
  struct widened* block = malloc(sizeof *block + count * sizeof(float) + XNN_EXTRA_BYTES);
  if (!block) return NULL;
  block->next = widened;
  widened = block;
  const _Float16* narrow = halves;
  for (size_t i = 0; i < count; i++) block->values[i] = narrow[i];
  return block->values;
}

static void free_widened(void) {
  for (struct widened* next; widened; widened = next) {
    next = widened->next;
    free(widened);
  }
}

static xnnc_status create_region(const xnnc_region* region, xnnc_region_state* state,
                                 xnn_workspace_t workspace, pthreadpool_t pool) {
  const uint32_t count = region->input_count + region->output_count;
  state->last = calloc(count, sizeof *state->last);
  state->values = calloc(count, sizeof *state->values);
  if (!state->last || !state->values) return xnnc_out_of_memory();
  xnn_subgraph_t subgraph = NULL;
  XNNC_TRY(xnnc_from_xnnpack(xnn_create_subgraph(count, 0, &subgraph), region->name));
  xnnc_status status = region->define(subgraph);
  if (status == XNNC_OK) {
    status = xnnc_from_xnnpack(xnn_create_runtime_v4(subgraph, NULL, workspace, pool, 0, &state->runtime), region->name);
  }
  xnn_delete_subgraph(subgraph);
  free_widened();
  xnnc_release_weights();
  return status;
}

xnnc_status xnnc_create_regions(xnnc_model* model) {
  XNNC_TRY(xnnc_from_xnnpack(xnn_initialize(NULL), "initializing"));
  model->regions = calloc(xnnc_generated.region_count, sizeof *model->regions);
  if (!model->regions) return xnnc_out_of_memory();
  xnn_workspace_t workspace = NULL;
  XNNC_TRY(xnnc_from_xnnpack(xnn_create_workspace(&workspace), "initializing"));
  xnnc_status status = XNNC_OK;
  for (size_t i = 0; i < xnnc_generated.region_count && status == XNNC_OK; i++) {
    status = create_region(&xnnc_generated.regions[i], &model->regions[i], workspace, model->pool);
  }
  xnn_release_workspace(workspace); /* Each runtime holds its own reference. */
  return status;
}

void xnnc_destroy_regions(xnnc_model* model) {
  for (size_t i = 0; model->regions && i < xnnc_generated.region_count; i++) {
    xnn_delete_runtime(model->regions[i].runtime);
    free(model->regions[i].last);
    free(model->regions[i].values);
  }
  free(model->regions);
}

static bool is_empty(const xnnc_external* external) {
  for (size_t axis = 0; axis < external->rank; axis++) {
    if (external->shape[axis] == 0) return true;
  }
  return false;
}

/* Plans again only if a shape changed, and sets up again only if that or an address did. */
static enum xnn_status prepare(const xnnc_region* region, xnnc_region_state* state, const xnnc_external* externals) {
  const uint32_t count = region->input_count + region->output_count;
  if (state->is_ready && memcmp(state->last, externals, count * sizeof *externals) == 0) return xnn_status_success;
  bool is_planned = state->is_ready;
  for (uint32_t i = 0; i < count; i++) {
    is_planned &= memcmp(state->last[i].shape, externals[i].shape, sizeof externals[i].shape) == 0;
    state->values[i] = (struct xnn_external_value){i, (void*)externals[i].data};
    state->last[i] = externals[i];
  }
  enum xnn_status status = xnn_status_success;
  for (uint32_t i = 0; !is_planned && !status && i < region->input_count; i++) {
    status = xnn_reshape_external_value(state->runtime, i, externals[i].rank, externals[i].shape);
  }
  if (!is_planned && !status) status = xnn_reshape_runtime(state->runtime);
  if (!status) status = xnn_setup_runtime_v2(state->runtime, count, state->values);
  state->is_ready = !status;
  return status;
}

xnnc_status xnnc_run_region(xnnc_model* model, size_t step, size_t index, const xnnc_external* externals) {
  const xnnc_region* region = &xnnc_generated.regions[index];
  bool has_work = false;
  for (uint32_t i = 0; i < region->output_count; i++) has_work |= !is_empty(&externals[region->input_count + i]);
  if (!has_work) return XNNC_OK;
  const uint64_t start = xnnc_start_step(model);
  XNNC_TRY(xnnc_from_xnnpack(prepare(region, &model->regions[index], externals), region->name));
  XNNC_TRY(xnnc_from_xnnpack(xnn_invoke_runtime(model->regions[index].runtime), region->name));
  xnnc_end_step(model, step, start);
  return XNNC_OK;
}
