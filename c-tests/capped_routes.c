/* Fills a capped device, or pinned memory, by the route that the argument names. Prints the MiB that
   fitted, and checks that freeing makes room again and that every query describes the cap. */
#include "cuda.h"
#include <string.h>

#define BLOCK (8 * MIB)

static const char *route;
static word pool;

static int is(const char *name) { return !strcmp(route, name); }

NAMED static int take(word *block) {
  word pitch;
  struct location_properties on_device = {.type = 1, .location_type = 1};
  struct flat_array array = {2048, 1024, FLOAT_FORMAT, 1};
  if (is("plain")) return LINKED(cuMemAlloc_v2, block, BLOCK);
  if (is("runtime")) return LINKED(cudaMalloc, block, BLOCK);
  if (is("pitched")) return LINKED(cudaMallocPitch, block, &pitch, 8000, 1024);
  if (is("async")) return LINKED(cudaMallocAsync, block, BLOCK, 0);
  if (is("pool")) return LINKED(cuMemAllocFromPoolAsync, block, BLOCK, pool, 0);
  if (is("physical")) return LINKED(cuMemCreate, block, BLOCK, &on_device, 0);
  if (is("managed")) return LINKED(cudaMallocManaged, block, BLOCK, 1);
  if (is("array")) return LINKED(cuArrayCreate_v2, block, &array);
  CHECK(is("pinned"));
  return LINKED(cudaMallocHost, block, BLOCK);
}

static void give(word block) {
  if (is("physical")) OK(cuMemRelease, block);
  else if (is("array")) OK(cuArrayDestroy, block);
  else if (is("managed")) OK(cuMemFree_v2, block);
  else if (is("pinned")) OK(cuMemFreeHost, block);
  else OK(cuMemFreeAsync, block, 0);
}

static void check_queries(word expected_free) {
  word free_bytes, total, again, properties[200];
  OK(cuMemGetInfo_v2, &free_bytes, &total);
  CHECK(free_bytes == expected_free);
  OK(cudaMemGetInfo, &free_bytes, &again);
  CHECK(free_bytes == expected_free && again == total);
  OK(cuDeviceTotalMem_v2, &again, 0);
  OK(cudaGetDeviceProperties_v2, properties, 0);
  CHECK(again == total && properties[36] == total);
}

int main(int count, char **arguments) {
  CHECK(count == 2);
  route = arguments[1];
  struct location_properties on_device = {.type = 1, .location_type = 1};
  word blocks[400], free_bytes, total, held = 0;
  int status = 0;
  OK(cudaMemGetInfo, &free_bytes, &total);
  OK(cuMemPoolCreate, &pool, &on_device);
  while (held < 400 && (status = take(&blocks[held])) == 0) held++;
  printf("%lu of %lu\n", held * BLOCK / MIB, total / MIB);
  fflush(stdout);
  if (status != 0) {
    CHECK(status == 2 && blocks[held] == 0);
    if (!is("pinned")) check_queries(free_bytes - held * BLOCK);
    for (int repeat = 0; repeat < 100; repeat++) CHECK(take(&blocks[held]) == 2);
  }
  for (word index = 0; index < held; index++) give(blocks[index]);
  /* A pool keeps what was freed, and must be made to give it up. */
  OK(cudaMalloc, blocks, free_bytes);
  OK(cudaFree, blocks[0]);
  return 0;
}
