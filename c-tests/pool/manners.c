/* What gpumem's pool does that the driver's need not. Each way prints numbers for a test to judge. */
#include "common.h"
#include <unistd.h>

#define WAY(name) if (!strcmp(arguments[1], name))
#define MAX_BLOCKS 4096

extern word simulated_calls(const char *name);
static word stream, blocks[MAX_BLOCKS], sizes[MAX_BLOCKS];

static word slow_calls(void) {
  const char *names[] = {"cuMemCreate", "cuMemRelease", "cuMemMap", "cuMemUnmap", "cuMemSetAccess",
                         "cuMemAlloc", "cuMemAllocAsync", "cuMemAddressReserve", "cuEventSynchronize", "cuCtxSynchronize"};
  word sum = 0;
  for (size_t at = 0; at < sizeof names / sizeof *names; at++) sum += simulated_calls(names[at]);
  return sum;
}

/* Random sizes and lifetimes, with live bytes kept just under `most`. */
static void churn(word most) {
  word random = 1, live = 0, peak = 0, early = 0;
  int count = 0;
  for (int step = 0; step < 1200; step++) {
    word bytes = random_size(&random, 400 * MIB);
    while (live + bytes > most) {
      int at = next_random(&random) % count--;
      check_stamp(blocks[at], sizes[at], sizes[at], stream);
      OK(cudaFreeAsync, blocks[at], stream);
      live -= sizes[at], blocks[at] = blocks[count], sizes[at] = sizes[count];
    }
    OK(cudaMallocAsync, &blocks[count], sizes[count] = bytes, stream);
    stamp(blocks[count++], bytes, bytes, stream);
    live += bytes, peak = live > peak ? live : peak;
    if (step == 400) early = attribute(PEAK_RESERVED);
  }
  printf("%lu %lu %lu\n", peak, early, attribute(PEAK_RESERVED));
}

/* The same step again and again, with the release threshold left at 0. */
static void repeat(void) {
  word after_warm_up = 0;
  for (int step = 0; step < 20; step++) {
    word random = 5;
    if (step == 3) after_warm_up = slow_calls();
    for (int at = 0; at < 60; at++) {
      blocks[at] = take(random_size(&random, 64 * MIB), stream);
      if (at % 2) OK(cuMemFreeAsync, blocks[at - 1], stream);
    }
    for (int at = 1; at < 60; at += 2) OK(cuMemFreeAsync, blocks[at], stream);
    OK(cuStreamSynchronize, stream);
  }
  printf("%lu %lu\n", after_warm_up, slow_calls());
}

/* Takes all that it can and frees it, on a stream that has not caught up. Returns the MiB. */
static word fill_and_free(void) {
  int count = 0;
  set_attribute(THRESHOLD, -1);
  while (LINKED(cudaMallocAsync, &blocks[count], 2 * MIB, stream) == 0) stamp(blocks[count++], 4, 1, stream);
  for (int at = 0; at < count; at++) OK(cudaFreeAsync, blocks[at], stream);
  return 2 * count;
}

int main(int count, char **arguments) {
  word block = 0, pitch, handle[8];
  CHECK(count >= 2);
  enter_device(0);
  stream = new_stream();
  WAY("churn") churn(atol(arguments[2]) * MIB);
  WAY("repeat") repeat();
  WAY("neighbour") {
    word mib = fill_and_free();
    OK(cudaMallocPitch, &block, &pitch, MIB, 300);
    word free_mib = free_bytes() / MIB;
    OK(cuModuleLoadData, &block, "");
    printf("%lu %lu\n", mib, free_mib);
  }
  WAY("large") CHECK(LINKED(cudaMallocAsync, &block, 900 * MIB, stream) == OUT_OF_MEMORY);
  WAY("rest") {
    OK(cuMemFreeAsync, take(64 * MIB, stream), stream);
    OK(cuStreamSynchronize, stream);
    while (simulated_calls("cuMemRelease") < 32) usleep(10000);
  }
  WAY("plain") {
    for (int at = 0; at < 100; at++) OK(cudaMalloc, &blocks[at], 1000);
    printf("%lu %d\n", simulated_calls("cuMemAlloc"), LINKED(cuIpcGetMemHandle, handle, blocks[1]));
    for (int at = 0; at < 100; at++) OK(cudaFree, blocks[at]);
    CHECK(LINKED(cudaFree, blocks[0]) != 0);
  }
  WAY("strict") {
    set_attribute(3, 0);
    OK(cuMemFreeAsync, take(MIB, stream), stream);
    printf("%lu\n", simulated_calls("cuMemAllocAsync"));
  }
  WAY("streams") {
    for (int at = 0; at < 1000; at++) {
      word passing = new_stream();
      OK(cuMemFreeAsync, take(4096, passing), passing);
      OK(cuStreamSynchronize, passing);
      OK(cuStreamDestroy_v2, passing);
    }
    printf("%lu\n", simulated_calls("cuEventCreate") - simulated_calls("cuEventDestroy"));
  }
  WAY("reset") {
    take(MIB, stream);
    OK(cudaDeviceReset, 0);
    enter_device(0);
    stamp(take(MIB, 0), MIB, 1, 0);
  }
  return 0;
}
