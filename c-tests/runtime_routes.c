/* Leaks a known size through each runtime allocator, on the second device. */
#include "cuda.h"

#define ROUTE(function, release, allocate, ...) \
  NAMED static void function(void) {            \
    word block;                                 \
    OK(allocate, &block, __VA_ARGS__);          \
    OK(release, block);                         \
    OK(allocate, &block, __VA_ARGS__);          \
  }

static word pool, pitch;

ROUTE(plain, cudaFree, cudaMalloc, 1001)
ROUTE(managed, cudaFree, cudaMallocManaged, 1002, 1)
ROUTE(pitched, cudaFree, cudaMallocPitch, &pitch, 600, 3)
ROUTE(host, cudaFreeHost, cudaMallocHost, 1003)
ROUTE(host_with_flags, cudaFreeHost, cudaHostAlloc, 1004, 0)
ROUTE(async, cudaFreeAsync, cudaMallocAsync, 1005, 0)
ROUTE(from_pool, cudaFree, cudaMallocFromPoolAsync, 1006, pool, 0)
ROUTE(async_per_thread, cudaFreeAsync_ptsz, cudaMallocAsync_ptsz, 1007, 0)
ROUTE(from_pool_per_thread, cudaFreeAsync, cudaMallocFromPoolAsync_ptsz, 1008, pool, 0)

int main(void) {
  word unused;
  OK(cudaSetDevice, 1);
  OK(cuDeviceGetDefaultMemPool, &pool, 1);
  void (*const leaks[])(void) = {plain, managed,   pitched,          host, host_with_flags,
                                 async, from_pool, async_per_thread, from_pool_per_thread};
  for (size_t index = 0; index < sizeof leaks / sizeof *leaks; index++) leaks[index]();
  OK(cudaFree, NULL);
  OK(cudaMalloc, &unused, 0);
  /* A library's one-off workspace is counted, but is no leak. */
  OK(cublasCreate_v2, &unused);
  OK(cudnnCreate, &unused);
  return 0;
}
