#pragma once
#define _GNU_SOURCE 1
#include <stdio.h>
#include <stdlib.h>

#define MIB ((size_t)1 << 20)

/* Keeps a function, and its name, out of the optimiser's hands. */
#define NAMED __attribute__((noinline))

#define CHECK(condition)                                                  \
  do {                                                                    \
    if (!(condition)) {                                                   \
      fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
      abort();                                                            \
    }                                                                     \
  } while (0)

/* Hides a pointer's fate from the optimiser, which would otherwise drop the allocation. */
static inline void *keep(void *block) {
  __asm__ volatile("" : "+r"(block) : : "memory");
  return block;
}
