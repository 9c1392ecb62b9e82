/* A libcdsprpc.so that prints each call, then passes it to the emulator. It is declared from
 * FastRPC's published interface, and shares no header with the code that it watches. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define NEXT(name) ((__typeof__(name)*)dlsym(dlopen(getenv("EMULATOR"), RTLD_NOW), #name))

typedef struct {
  void* address;
  size_t length;
} buffer;

int remote_session_control(uint32_t request, void* data, uint32_t length) {
  printf("control %u", request);
  for (size_t i = 0; i < length / sizeof(int); i++) printf(" %d", ((int*)data)[i]);
  puts("");
  return NEXT(remote_session_control)(request, data, length);
}

int remote_handle64_open(const char* uri, uint64_t* handle) {
  printf("open %s\n", uri);
  return NEXT(remote_handle64_open)(uri, handle);
}

int remote_handle64_invoke(uint64_t handle, uint32_t scalars, buffer* arguments) {
  printf("invoke %08x\n", scalars);
  return getenv("FAIL_RUNS") && scalars >> 24 == 3 ? 104 : NEXT(remote_handle64_invoke)(handle, scalars, arguments);
}

int remote_handle64_close(uint64_t handle) {
  puts("close");
  return NEXT(remote_handle64_close)(handle);
}

void* rpcmem_alloc(int heap, uint32_t flags, int size) {
  printf("alloc %d %u\n", heap, flags);
  return NEXT(rpcmem_alloc)(heap, flags, size);
}

void rpcmem_free(void* address) {
  puts("free");
  NEXT(rpcmem_free)(address);
}
