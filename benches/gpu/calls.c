/* Times allocation plus free through the driver's API, on whichever driver is loaded.
   Usage: calls plain|ordered. It prints microseconds a pair, for a step that repeats and for one
   whose sizes change, and then the share of free memory that random sizes could fill. */
#include "../../c-tests/pool/common.h"
#include <time.h>

#define BLOCKS 64
#define STEPS 40
#define WARM_UP 8
#define MAX_LIVE 65536

static int is_plain;
static word stream;

static int allocate(word *block, word bytes) {
  return is_plain ? LINKED(cuMemAlloc_v2, block, bytes) : LINKED(cuMemAllocAsync, block, bytes, stream);
}

static void release(word block) {
  CHECK((is_plain ? LINKED(cuMemFree_v2, block) : LINKED(cuMemFreeAsync, block, stream)) == 0);
}

static double now_us(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static double pair_us(int varies) {
  word blocks[BLOCKS], random = 1;
  double began = 0;
  for (int step = 0; step < STEPS; step++) {
    if (step == WARM_UP) began = now_us();
    if (!varies) random = 1;
    for (int at = 0; at < BLOCKS; at++) {
      CHECK(allocate(&blocks[at], random_size(&random, 64 * MIB)) == 0);
      if (at % 2) release(blocks[at - 1]);
    }
    for (int at = 1; at < BLOCKS; at += 2) release(blocks[at]);
    OK(cuStreamSynchronize, stream);
  }
  return (now_us() - began) / (STEPS - WARM_UP) / BLOCKS;
}

/* Two allocations for each free, until some have been refused. */
static double fill_percent(word room) {
  static word blocks[MAX_LIVE], sizes[MAX_LIVE];
  word random = 2, live = 0, peak = 0;
  for (int step = 0, count = 0, refusals = 0; count < MAX_LIVE && refusals < 16; step++) {
    if (step % 3 == 2) {
      int at = next_random(&random) % count--;
      release(blocks[at]);
      live -= sizes[at], blocks[at] = blocks[count], sizes[at] = sizes[count];
    } else if (allocate(&blocks[count], sizes[count] = random_size(&random, room / 64)) == 0) {
      live += sizes[count++], peak = live > peak ? live : peak;
    } else {
      refusals++;
    }
  }
  return 100.0 * peak / room;
}

int main(int count, char **arguments) {
  CHECK(count == 2);
  is_plain = !strcmp(arguments[1], "plain");
  enter_device(0);
  stream = new_stream();
  /* As frameworks do. The driver's pool would otherwise empty itself at each step. */
  set_attribute(THRESHOLD, -1);
  word room = free_bytes();
  double repeating = pair_us(0), varying = pair_us(1);
  printf("%12.2f%12.2f%12.1f\n", repeating, varying, fill_percent(room));
  return 0;
}
