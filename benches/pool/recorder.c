/* A preload that writes what TensorFlow's GPU allocator serves to the file that TRACE names. */
#define _GNU_SOURCE 1
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define ALLOCATE "_ZN3tsl12BFCAllocator11AllocateRawEmmRKNS_20AllocationAttributesE"
#define FREE "_ZN3tsl12BFCAllocator13DeallocateRawEPv"
#define MEMORY_TYPE "_ZNK3tsl12BFCAllocator13GetMemoryTypeEv"
#define ON_DEVICE 1

#define ORIGINAL(type, name)                                                                   \
  ({                                                                                           \
    static void *code;                                                                         \
    if (!code) code = dlsym(dlopen("libtensorflow_framework.so.2", RTLD_NOLOAD | RTLD_LAZY), name); \
    (type) code;                                                                               \
  })

static FILE *trace;

/* The script calls this before each step, and once before it starts TensorFlow. */
void mark_step(void) {
  if (trace) fputs("step\n", trace);
  else fputs("action\taddr\tsize\n", trace = fopen(getenv("TRACE"), "w"));
}

static void note(void *allocator, const char *action, void *block, size_t bytes) {
  if (block && ORIGINAL(int (*)(void *), MEMORY_TYPE)(allocator) == ON_DEVICE)
    fprintf(trace, "%s\t%p\t%zu\n", action, block, bytes);
}

void *allocate(void *, size_t, size_t, void *) __asm__(ALLOCATE);
void *allocate(void *allocator, size_t alignment, size_t bytes, void *attributes) {
  void *block = ORIGINAL(typeof(&allocate), ALLOCATE)(allocator, alignment, bytes, attributes);
  note(allocator, "alloc", block, bytes);
  return block;
}

void release(void *, void *) __asm__(FREE);
void release(void *allocator, void *block) {
  note(allocator, "free_requested", block, 0);
  ORIGINAL(typeof(&release), FREE)(allocator, block);
}
