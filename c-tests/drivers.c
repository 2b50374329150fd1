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

int main(int count, char **arguments) {
  word context;
  CHECK(count == 2);
  OK(cuInit, 0);
  OK(cuDevicePrimaryCtxRetain, &context, 0);
  OK(cuCtxSetCurrent, context);
  OK(cuStreamCreate, &stream, 1);
  if (!strcmp(arguments[1], "fill")) fill();
  return 0;
}
