/* A library whose constructor allocates and calls CUDA before gpumem's has run. */
#include "cuda.h"

static void *early;

__attribute__((constructor)) static void before_main(void) {
  word block;
  early = keep(realloc(keep(calloc(10, 10)), 5000));
  OK(cudaMalloc, &block, 1001);
}

__attribute__((destructor)) static void after_main(void) { free(early); }
