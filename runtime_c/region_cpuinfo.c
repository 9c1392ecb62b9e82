/* cpuinfo, by which XNNPACK chooses kernels. By itself it tries only once, and frees nothing. */
#include <cpuinfo.h>
#include <stdlib.h>

#include "region.h"

#ifdef __x86_64__
#define INITIALIZE_AGAIN cpuinfo_x86_linux_init
#define EACH_OWN_TABLE(X) X(cpuinfo_packages)
#else
#define INITIALIZE_AGAIN cpuinfo_arm_linux_init
#define EACH_OWN_TABLE(X) X(cpuinfo_uarchs) X(cpuinfo_linux_cpu_to_uarch_index_map)
#endif
#define EACH_TABLE(X)                                                \
  X(cpuinfo_processors) X(cpuinfo_cores) X(cpuinfo_clusters)         \
  X(cpuinfo_linux_cpu_to_processor_map) X(cpuinfo_linux_cpu_to_core_map) EACH_OWN_TABLE(X)
#define CACHE_LEVELS 5

/* Its internals, at the revision that xnnc pins. */
#pragma GCC visibility push(hidden)
#define DECLARE(table) extern void* table;
EACH_TABLE(DECLARE)
extern void* cpuinfo_cache[CACHE_LEVELS];
extern bool cpuinfo_is_initialized;
void INITIALIZE_AGAIN(void);
#pragma GCC visibility pop

xnnc_status xnnc_open_cpuinfo(void) {
  if (!cpuinfo_initialize()) INITIALIZE_AGAIN();
  if (cpuinfo_is_initialized) return XNNC_OK;
  return xnnc_fail(XNNC_OUT_OF_MEMORY, "cannot identify this CPU: out of memory, or /proc or /sys is missing");
}

static void release(void** table) {
  free(*table);
  *table = NULL;
}

void xnnc_close_cpuinfo(void) {
#define RELEASE(table) release(&table);
  EACH_TABLE(RELEASE)
  for (int level = 0; level < CACHE_LEVELS; level++) release(&cpuinfo_cache[level]);
  cpuinfo_is_initialized = false;
}
