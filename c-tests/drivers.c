/* What NCCL, CUDA graphs and CUDA 13 ask of the driver. The argument names the part to run. */
#include "cuda.h"
#include <string.h>
#include <unistd.h>

enum { OUT_OF_MEMORY = 2, ON_DEVICE = 1, ON_HOST = 2, IN_LOCALITY_DOMAIN = 6, PINNED = 1, MANAGED = 2 };

static word stream;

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

int main(int count, char **arguments) {
  word context;
  CHECK(count == 2);
  OK(cuInit, 0);
  OK(cuDevicePrimaryCtxRetain, &context, 0);
  OK(cuCtxSetCurrent, context);
  OK(cuStreamCreate, &stream, 1);
  if (!strcmp(arguments[1], "fill")) fill();
  if (!strcmp(arguments[1], "share")) share();
  return 0;
}
