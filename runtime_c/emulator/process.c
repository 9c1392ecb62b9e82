/* The emulator's DSP half: a Hexagon Linux program that loads a skeleton and serves calls to it,
 * as a protection domain does on a device. It has no C library. */
#include <stdbool.h>

#include "../dsp/skeleton.h"
#include "wire.h"

#define PAGE 65536
#define ALIGNMENT 128
#define SOCKET 0
#define MOST_ARGUMENTS (2 * 255 + 2 * 15)

enum { READ = 63, WRITE = 64, EXIT = 94, MUNMAP = 215, MMAP = 222, MPROTECT = 226 };

static long system_call(long number, long a, long b, long c, long d) {
  register long r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c, r3 __asm__("r3") = d;
  register long r4 __asm__("r4") = -1, r5 __asm__("r5") = 0, r6 __asm__("r6") = number;
  __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6) : "memory");
  return r0;
}

static _Noreturn void quit(void) {
  for (;;) system_call(EXIT, 0, 0, 0, 0);
}

/* Memory. A block ends at a page that cannot be touched, so a kernel that overruns it dies. */

typedef struct mapping {
  long start, bytes;
} mapping;

void* malloc(size_t bytes) {
  enum { ANY_ACCESS = 7, PRIVATE_ANONYMOUS = 0x22 };
  if (bytes > INT32_MAX - 3 * PAGE) return NULL;
  const long used = __builtin_align_up(bytes, ALIGNMENT), usable = __builtin_align_up(used + ALIGNMENT, PAGE);
  const long start = system_call(MMAP, 0, usable + PAGE, ANY_ACCESS, PRIVATE_ANONYMOUS);
  if (start < 0 && start > -4096) return NULL;
  system_call(MPROTECT, start + usable, PAGE, 0, 0);
  mapping* block = (mapping*)(start + usable - used);
  block[-1] = (mapping){start, usable + PAGE};
  return block;
}

void free(void* data) {
  const mapping* block = data;
  if (block) system_call(MUNMAP, block[-1].start, block[-1].bytes, 0, 0);
}

/* The socket. When the host has gone, so does this process. */

static void transfer(long direction, void* data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const long count = system_call(direction, SOCKET, (long)data + (long)done, (long)(bytes - done), 0);
    if (count <= 0) quit();
    done += (size_t)count;
  }
}

static rpc_argument receive_buffer(bool is_input) {
  rpc_argument argument;
  transfer(READ, &argument.buffer.bytes, sizeof(uint32_t));
  if (!(argument.buffer.data = malloc(argument.buffer.bytes))) quit();
  if (is_input) transfer(READ, argument.buffer.data, argument.buffer.bytes);
  return argument;
}

/* The dynamic loader. */

typedef struct {
  uint8_t identity[16];
  uint16_t type, machine;
  uint32_t version, entry, segments, sections, flags;
  uint16_t size, segment_size, segment_count;
} elf_header;
typedef struct {
  uint32_t type, offset, address, physical_address, file_bytes, memory_bytes, flags, alignment;
} elf_segment;
typedef struct {
  uint32_t name, value, size;
  uint16_t info, section;
} elf_symbol;
typedef struct {
  uint32_t address, info, addend;
} elf_relocation;

enum { PT_LOAD = 1, PT_DYNAMIC = 2 };
enum { DT_PLTRELSZ = 2, DT_HASH = 4, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ, DT_JMPREL = 23, DT_COUNT };
enum { R_HEX_32 = 6, R_HEX_GLOB_DAT = 33, R_HEX_JMP_SLOT, R_HEX_RELATIVE };

typedef struct library {
  uint8_t* base;
  uint32_t dynamic[DT_COUNT];
} library;

static const void* table(const library* l, int tag) { return l->base + l->dynamic[tag]; }

static bool is_named(const library* l, const elf_symbol* symbol, const char* name) {
  const char* own = (const char*)table(l, DT_STRTAB) + symbol->name;
  while (*own && *own == *name) own++, name++;
  return *own == *name;
}

static void* resolve(const library* l, const elf_symbol* symbol) {
  if (symbol->section) return l->base + symbol->value;
  return is_named(l, symbol, "malloc") ? (void*)malloc : is_named(l, symbol, "free") ? (void*)free : NULL;
}

static bool relocate(const library* l, int start_tag, int bytes_tag) {
  const elf_relocation* relocations = table(l, start_tag);
  const elf_symbol* symbols = table(l, DT_SYMTAB);
  for (size_t i = 0; i < l->dynamic[bytes_tag] / sizeof *relocations; i++) {
    const uint32_t kind = relocations[i].info & 0xff;
    const bool is_symbol = kind == R_HEX_32 || kind == R_HEX_GLOB_DAT || kind == R_HEX_JMP_SLOT;
    uint8_t* target = is_symbol ? resolve(l, &symbols[relocations[i].info >> 8]) : l->base;
    if (!target || (!is_symbol && kind != R_HEX_RELATIVE)) return false;
    *(void**)(l->base + relocations[i].address) = target + relocations[i].addend;
  }
  return true;
}

static rpc_invoke* load(const uint8_t* file, const char* entry) {
  const elf_header* header = (const elf_header*)file;
  const elf_segment *first = (const elf_segment*)(file + header->segments), *end = first + header->segment_count;
  size_t bytes = 0;
  for (const elf_segment* s = first; s < end; s++) {
    if (s->type == PT_LOAD) bytes = s->address + s->memory_bytes;
  }
  library l = {malloc(bytes), {0}};
  if (!l.base) return NULL;
  for (const elf_segment* s = first; s < end; s++) {
    if (s->type == PT_LOAD) memcpy(l.base + s->address, file + s->offset, s->file_bytes);
    for (const uint32_t* pair = (const uint32_t*)(file + s->offset); s->type == PT_DYNAMIC && *pair; pair += 2) {
      if (pair[0] < DT_COUNT) l.dynamic[pair[0]] = pair[1];
    }
  }
  if (!relocate(&l, DT_RELA, DT_RELASZ) || !relocate(&l, DT_JMPREL, DT_PLTRELSZ)) return NULL;
  const elf_symbol* symbols = table(&l, DT_SYMTAB);
  const uint32_t symbol_count = ((const uint32_t*)table(&l, DT_HASH))[1];
  for (size_t i = 0; i < symbol_count; i++) {
    if (is_named(&l, &symbols[i], entry)) return (rpc_invoke*)resolve(&l, &symbols[i]);
  }
  return NULL;
}

static void serve_call(rpc_invoke* invoke) {
  wire_call call;
  rpc_argument arguments[MOST_ARGUMENTS];
  transfer(READ, &call, sizeof call);
  const size_t inputs = RPC_INPUTS(call.scalars), buffers = RPC_BUFFERS(call.scalars);
  const size_t handle_bytes = RPC_HANDLES(call.scalars) * sizeof *arguments;
  for (size_t i = 0; i < buffers; i++) arguments[i] = receive_buffer(i < inputs);
  transfer(READ, arguments + buffers, handle_bytes);
  int32_t status = invoke(call.handle, (uint32_t)call.scalars, arguments);
  transfer(WRITE, &status, sizeof status);
  for (size_t i = 0; i < buffers; i++) {
    if (i >= inputs) transfer(WRITE, arguments[i].buffer.data, arguments[i].buffer.bytes);
    free(arguments[i].buffer.data);
  }
  transfer(WRITE, arguments + buffers, handle_bytes);
}

_Noreturn void _start(void) {
  const rpc_argument file = receive_buffer(true), entry = receive_buffer(true);
  rpc_invoke* invoke = load(file.buffer.data, entry.buffer.data);
  int32_t status = invoke ? 0 : RPC_ON_DSP + RPC_CANNOT_LOAD;
  transfer(WRITE, &status, sizeof status);
  while (invoke) serve_call(invoke);
  quit();
}
