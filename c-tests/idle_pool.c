/* A pool that may keep everything is left with its peak, while little is live. */
#include "cuda.h"

NAMED static void use_once(void) {
  word block;
  OK(cudaMallocAsync, &block, 600 * MIB, 0);
  OK(cudaFreeAsync, block, 0);
}

int main(void) {
  word pool, block, threshold = UINT64_MAX;
  OK(cudaFree, 0);
  OK(cuDeviceGetDefaultMemPool, &pool, 0);
  OK(cuMemPoolSetAttribute, pool, 4, &threshold);
  use_once();
  for (int step = 0; step < 100; step++) {
    OK(cudaMallocAsync, &block, MIB, 0);
    OK(cudaFreeAsync, block, 0);
  }
  return 0;
}
