/* A pool keeps freed memory up to its release threshold, and a context has a cost of its own. */
#include "cuda.h"

static word used_mib(void) {
  word free_bytes, total_bytes;
  OK(cudaMemGetInfo, &free_bytes, &total_bytes);
  return (total_bytes - free_bytes) / MIB;
}

int main(void) {
  word pool, block, threshold = 64 * MIB, context_mib = used_mib();
  OK(cuDeviceGetDefaultMemPool, &pool, 0);
  OK(cuMemPoolSetAttribute, pool, 4, &threshold);
  OK(cudaMallocAsync, &block, 150 * MIB, 0);
  OK(cudaFreeAsync, block, 0);
  CHECK(used_mib() == context_mib + 160);
  OK(cudaDeviceSynchronize, 0);
  CHECK(used_mib() == context_mib + 64);
  OK(cuMemPoolTrimTo, pool, 6 * MIB);
  printf("%lu\n", context_mib);
  return 0;
}
