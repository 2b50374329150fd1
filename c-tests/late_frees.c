/* Under a cap of 1 GiB: a pool that cannot reuse a freed block yet, and then one that shrinks by
   itself. */
#include "cuda.h"

static word free_mib(void) {
  word free_bytes, total;
  OK(cudaMemGetInfo, &free_bytes, &total);
  return free_bytes / MIB;
}

int main(void) {
  word block;
  OK(cudaMallocAsync, &block, 800 * MIB, 0);
  OK(cudaFreeAsync, block, 0);
  CHECK(LINKED(cudaMallocAsync, &block, 700 * MIB, 0) == 2 && block == 0);
  OK(cudaDeviceSynchronize, 0);
  CHECK(free_mib() == 1024);
  OK(cudaMallocAsync, &block, 700 * MIB, 0);
  OK(cudaFreeAsync, block, 0);
  return 0;
}
