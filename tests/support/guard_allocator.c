/* For LD_PRELOAD. Each aligned block that a compiled library asks for (its arena, scratch and packed
 * weights) ends at an inaccessible page, starts out as NaN, and is inaccessible once freed. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#define PAGE ((size_t)4096)
#define RESERVED ((size_t)1 << 42)
#define LARGEST_ALIGNMENT 64
#define UNBACKED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

void* __libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void* data);

static char* reserve;
static atomic_size_t used;

__attribute__((constructor)) static void make_reserve(void) { reserve = mmap(NULL, RESERVED, PROT_NONE, UNBACKED, -1, 0); }

static size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

static bool is_in_model(const void* code) {
  Dl_info place;
  void* library = dladdr(code, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  if (!library) return false;
  const bool is_model = dlsym(library, "xnnc_format_version");
  dlclose(library);
  return is_model;
}

/* A block is a page that holds its length, the pages of its data, and a guard. */
static void* guarded(size_t alignment, size_t bytes) {
  const size_t room = round_up(bytes, PAGE), length = PAGE + room;
  char* block = reserve + atomic_fetch_add(&used, length + PAGE);
  if (mprotect(block, length, PROT_READ | PROT_WRITE)) return NULL;
  memcpy(block, &length, sizeof length);
  memset(block + PAGE, 0xff, room);
  return block + length - round_up(bytes, alignment < LARGEST_ALIGNMENT ? alignment : LARGEST_ALIGNMENT);
}

int posix_memalign(void** data, size_t alignment, size_t bytes) {
  const bool is_guarded = bytes < UINT32_MAX && is_in_model(__builtin_return_address(0));
  *data = is_guarded ? guarded(alignment, bytes) : __libc_memalign(alignment, bytes);
  return *data ? 0 : ENOMEM;
}

void free(void* data) {
  if (!reserve || (uintptr_t)data - (uintptr_t)reserve >= RESERVED) return __libc_free(data);
  size_t* block = (size_t*)((uintptr_t)data / PAGE * PAGE - PAGE);
  mmap(block, *block, PROT_NONE, UNBACKED | MAP_FIXED, -1, 0);
}
