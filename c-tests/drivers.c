/* What NCCL, CUDA graphs and CUDA 13 ask of the driver. The argument names the part to run. */
#include "cuda.h"
#include <string.h>
#include <unistd.h>

enum { ON_DEVICE = 1, ON_HOST = 2, IN_LOCALITY_DOMAIN = 6, PINNED = 1, MANAGED = 2 };

static word stream;

/* Older drivers lack these, and can still run the other parts. */
#pragma weak cuMemGetDefaultMemPool
#pragma weak cuStreamBeginRecaptureToGraph

/* Prints how many blocks fit, after a pause in which NVML is read. */
NAMED static void fill(void) {
  word block, count = 0;
  OK(cuMemAlloc_v2, &block, 64 * MIB);
  usleep(300000);
  while (LINKED(cuMemAlloc_v2, &block, 64 * MIB) == 0) count++;
  printf("%lu\n", count + 1);
}

/* The calls of ncclCommRegister, and then of a peer that tries to map the buffer. */
NAMED static void share(void) {
  struct location_properties properties = {0};
  word buffer, start, bytes, handle, range, stamp = 0;
  OK(cuMemAllocAsync, &start, 3 * MIB, stream);
  OK(cuMemAllocAsync, &buffer, 2 * MIB, stream);
  OK(cuMemsetD8Async, buffer, 7, 2 * MIB, stream);
  OK(cuMemGetAddressRange_v2, &start, &bytes, buffer);
  OK(cuMemRetainAllocationHandle, &handle, buffer);
  OK(cuMemGetAllocationPropertiesFromHandle, &properties, handle);
  CHECK(properties.location_type == ON_DEVICE);
  OK(cuMemRelease, handle);

  OK(cuMemAddressReserve, &range, bytes);
  CHECK(LINKED(cuMemMap, range, bytes, 0, handle) != 0);
  /* NCCL releases the handle once more when the mapping fails. */
  OK(cuMemRelease, handle);
  OK(cuStreamSynchronize, stream);
  OK(cuMemcpyDtoH_v2, &stamp, buffer, 1);
  CHECK(stamp == 7);
  OK(cuMemFreeAsync, buffer, stream);
}

static word graph_that_allocates(word mib) {
  word block, graph, runnable;
  OK(cuStreamBeginCapture_v2, stream, 0);
  OK(cuMemAllocAsync, &block, mib * MIB, stream);
  OK(cuMemFreeAsync, block, stream);
  OK(cuStreamEndCapture, stream, &graph);
  OK(cuGraphInstantiateWithFlags, &runnable, graph, 0);
  return runnable;
}

NAMED static int launch(word graph) { return LINKED(cuGraphLaunch, graph, stream) || LINKED(cuStreamSynchronize, stream); }
NAMED static void launch_larger(word graph) { OK(cuGraphLaunch, graph, stream); }

/* Graphs take 64 MiB and then 192 more. It prints whether 1 GiB could be had before that. */
NAMED static void graphs(void) {
  word small = graph_that_allocates(64), large = graph_that_allocates(256), huge = graph_that_allocates(1024);
  printf("%d\n", launch(huge) == 0);
  OK(cuDeviceGraphMemTrim, 0);
  for (int round = 0; round < 3; round++) CHECK(launch(small) == 0);
  launch_larger(large);
  CHECK(launch(small) == 0);
}

NAMED static int from_host_pool(word mib) {
  int location[] = {ON_HOST, 0};
  word pool, block;
  OK(cuMemGetDefaultMemPool, &pool, location, PINNED);
  return LINKED(cuMemAllocFromPoolAsync, &block, mib * MIB, pool, stream) != 0;
}

NAMED static void from_managed_pool(void) {
  struct location_properties properties = {.type = MANAGED, .location_type = ON_DEVICE, .device = 1};
  word pool, block;
  OK(cuMemPoolCreate, &pool, &properties);
  OK(cuMemAllocFromPoolAsync, &block, 3 * MIB, pool, stream);
}

NAMED static void in_locality_domain(void) {
  struct location_properties properties = {.type = PINNED, .location_type = IN_LOCALITY_DOMAIN, .device = 0x0101};
  word handle;
  OK(cuMemCreate, &handle, 2 * MIB, &properties);
}

/* It prints whether a large request to the host's pool was refused. */
NAMED static void cuda_13(void) {
  word graph, block;
  CHECK(!from_host_pool(1));
  from_managed_pool();
  in_locality_domain();
  OK(cuGraphCreate, &graph, 0);
  OK(cuStreamBeginRecaptureToGraph, stream, 0, graph);
  CHECK(LINKED(cuMemAlloc_v2, &block, MIB) != 0);
  LINKED(cuStreamEndCapture, stream, &graph);
  if (getenv("GPUMEM_PINNED_LIMIT")) printf("%d\n", from_host_pool(512));
}

int main(int count, char **arguments) {
  word context;
  CHECK(count == 2);
  OK(cuInit, 0);
  OK(cuDevicePrimaryCtxRetain, &context, 0);
  OK(cuCtxSetCurrent, context);
  OK(cuStreamCreate, &stream, 1);
  if (!strcmp(arguments[1], "fill")) fill();
  if (!strcmp(arguments[1], "share")) share();
  if (!strcmp(arguments[1], "graphs")) graphs();
  if (!strcmp(arguments[1], "cuda-13")) cuda_13();
  return 0;
}
