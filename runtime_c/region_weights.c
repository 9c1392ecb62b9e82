/* The weights that XNNPACK packs, of which all of a library's models share one copy.
 *
 * Every model creates the same operators in the same order, so a position identifies each block.
 * XNNPACK's own key does not: it leaves out the scales. An "offset" here is an address. */
#include <stdlib.h>

#include "region.h"

typedef struct packed {
  _Alignas(XNNC_ALIGNMENT) struct packed* next;
} packed;

static packed* first;
static packed** position; /* Leads to the next operator's block, if any model has packed it. */
static packed* latest;
static packed* draft;

static size_t advance(void) {
  latest = *position;
  position = &latest->next;
  return (size_t)(latest + 1);
}

static void free_draft(void) {
  free(draft);
  draft = NULL;
}

static size_t look_up(void* unused, const struct xnn_weights_cache_look_up_key* key) {
  return *position ? advance() : SIZE_MAX;
}

static void* reserve(void* unused, size_t bytes) {
  free_draft();
  if (!(draft = xnnc_allocate(sizeof *draft + bytes + XNN_EXTRA_BYTES))) xnnc_escape_from_heap();
  draft->next = NULL;
  return draft + 1;
}

/* Some operators pack without looking first, and some come here after they have found a block. */
static size_t insert(void* unused, const struct xnn_weights_cache_look_up_key* key, void* data, size_t bytes) {
  if (!data) return (size_t)(latest + 1);
  if (!*position) *position = draft, draft = NULL;
  free_draft();
  return advance();
}

static bool is_finalized(void* unused) { return true; }

static void* address_of(void* unused, size_t offset) { return (void*)offset; }

xnn_weights_cache_t xnnc_rewind_packed_weights(void) {
  static struct xnn_weights_cache_provider provider = {NULL, look_up, reserve, insert, is_finalized, address_of, NULL};
  position = &first;
  return &provider;
}

void xnnc_free_packed_weights(void) {
  free_draft();
  for (packed* next; first; first = next) {
    next = first->next;
    free(first);
  }
}
