/* Leaks a known size through each heap function, and frees as much again. */
#include "check.h"
#include <malloc.h>
#include <stdint.h>
#include <string.h>

#define ROUTE(name, call)             \
  NAMED static void by_##name(void) { \
    free(keep(call));                 \
    CHECK(keep(call));                \
  }

ROUTE(malloc, malloc(1001))
ROUTE(calloc, calloc(2, 501))
ROUTE(realloc, realloc(keep(malloc(10)), 1003))
ROUTE(reallocarray, reallocarray(keep(malloc(10)), 4, 251))
ROUTE(aligned_alloc, aligned_alloc(64, 1024))
ROUTE(memalign, memalign(128, 1006))
ROUTE(valloc, valloc(1007))
ROUTE(strdup, strdup(keep("eleven long")))

NAMED static void by_posix_memalign(void) {
  void *block;
  CHECK(posix_memalign(&block, 3, 1005) != 0);
  CHECK(posix_memalign(&block, 256, 1005) == 0 && (uintptr_t)block % 256 == 0);
  free(block);
  CHECK(posix_memalign(&block, 256, 1005) == 0);
}

/* jemalloc has no pvalloc, so this block must not be freed. */
NAMED static void by_pvalloc(void) { CHECK(keep(pvalloc(65000))); }

NAMED static void by_failed_realloc(void) {
  volatile size_t too_much = SIZE_MAX / 2;
  void *block = keep(malloc(1008));
  CHECK(!realloc(block, too_much));
  CHECK(!reallocarray(keep(NULL), too_much, 4));
  CHECK(!calloc(too_much, 4));
  free(realloc(keep(malloc(99)), 0));
}

int main(void) {
  by_malloc();
  by_calloc();
  by_realloc();
  by_reallocarray();
  by_posix_memalign();
  by_aligned_alloc();
  by_memalign();
  by_valloc();
  by_pvalloc();
  by_strdup();
  by_failed_realloc();
  puts("done");
  return 0;
}
