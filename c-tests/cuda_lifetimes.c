/* Memory that dies, or lives on, without a plain free. */
#include "cuda.h"

static struct location_properties device = {1, 0, 1, 0, {0}};
static word block, handle, range;

#define MAP_AND_RELEASE(bytes)               \
  OK(cuMemAddressReserve, &range, bytes);    \
  OK(cuMemCreate, &handle, bytes, &device);  \
  OK(cuMemMap, range, bytes, 0, handle);     \
  OK(cuMemRelease, handle)

NAMED static void kept_by_its_mapping(void) { MAP_AND_RELEASE(2 * MIB); }

NAMED static void kept_by_a_retained_handle(void) {
  MAP_AND_RELEASE(4 * MIB);
  OK(cuMemRetainAllocationHandle, &handle, range + 100);
  OK(cuMemUnmap, range, 4 * MIB);
}

NAMED static void kept_by_a_failed_unmap(void) {
  MAP_AND_RELEASE(6 * MIB);
  CHECK(LINKED(cuMemUnmap, range, 2 * MIB) != 0);
}

NAMED static void unmapped(void) {
  MAP_AND_RELEASE(8 * MIB);
  OK(cuMemUnmap, range, 8 * MIB);
}

NAMED static void outliving_contexts(void) { OK(cuMemAllocAsync, &block, 1001, 0); }

NAMED static void in_another_context(void) { OK(cuMemAlloc_v2, &block, 1002); }

NAMED static void dying_with_the_context(void) {
  OK(cuMemAlloc_v2, &block, 5000);
  OK(cuMemHostAlloc, &block, 6000, 0);
}

NAMED static void captured(void) {
  word stream, other, graph;
  OK(cuStreamCreate, &stream);
  OK(cuStreamCreate, &other);
  OK(cuStreamBeginCapture_v2, stream);
  OK(cudaMallocAsync, &block, 7000, stream);
  /* gpumem's own questions about this allocation must not spoil the capture. */
  OK(cuMemAllocAsync, &block, 8000, other);
  OK(cuMemFreeAsync, block, other);
  OK(cuStreamEndCapture, stream, &graph);
}

int main(void) {
  word primary, kept, brief;
  OK(cuCtxCreate_v2, &kept, 0, 0);
  in_another_context();
  OK(cuCtxCreate_v2, &brief, 0, 0);
  dying_with_the_context();
  outliving_contexts();
  kept_by_its_mapping();
  OK(cuCtxDestroy_v2, brief);

  OK(cuDevicePrimaryCtxRetain, &primary, 0);
  OK(cuCtxSetCurrent, primary);
  dying_with_the_context();
  OK(cuDevicePrimaryCtxRelease_v2, 0);
  OK(cudaSetDevice, 0);
  dying_with_the_context();
  OK(cudaDeviceReset, 0);

  OK(cuCtxSetCurrent, kept);
  kept_by_a_retained_handle();
  kept_by_a_failed_unmap();
  unmapped();
  captured();
  CHECK(LINKED(cuMemAlloc_v2, &block, (word)1 << 40) == 2);
  CHECK(LINKED(cuMemFree_v2, 12345) == 1);
  return 0;
}
