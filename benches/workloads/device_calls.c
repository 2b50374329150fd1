/* Prints the nanoseconds of processor time that a device allocation and its free take, and the bytes of
   anonymous memory that each live block adds. Usage: device_calls THREADS PAIRS LIVE_BLOCKS */
#include "../../c-tests/cuda.h"
#include <pthread.h>
#include <string.h>
#include <time.h>

#define DEVICES 8

static long workers, pairs, blocks;
static pthread_barrier_t barrier;

static double anonymous_bytes(void) {
  long size, resident, shared;
  FILE *file = fopen("/proc/self/statm", "r");
  CHECK(fscanf(file, "%ld %ld %ld", &size, &resident, &shared) == 3);
  fclose(file);
  return (resident - shared) * 4096.0;
}

static double processor_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  return now.tv_sec * 1e9 + now.tv_nsec;
}

static void meet(void) { pthread_barrier_wait(&barrier); }

static void *work(void *number) {
  word context, *held = memset(malloc(blocks * sizeof(word)), 1, blocks * sizeof(word));
  OK(cuDevicePrimaryCtxRetain, &context, (long)number % DEVICES);
  OK(cuCtxSetCurrent, context);
  meet(), meet();
  for (long at = 0; at < blocks; at++) OK(cuMemAllocAsync, &held[at], 512 * (1 + at % 4), 0);
  meet(), meet();
  /* The blocks are freed in an order that no cache can follow. */
  for (long pair = 0; pair < pairs; pair++) {
    long at = pair * 7919 % blocks;
    OK(cuMemFreeAsync, held[at], 0);
    OK(cuMemAllocAsync, &held[at], 512 * (1 + at % 4), 0);
  }
  meet();
  return NULL;
}

int main(int count, char **arguments) {
  pthread_t thread;
  CHECK(count == 4);
  workers = atol(arguments[1]), pairs = atol(arguments[2]) / workers, blocks = atol(arguments[3]) / workers;
  OK(cuInit, 0);
  pthread_barrier_init(&barrier, NULL, workers + 1);
  for (long at = 0; at < workers; at++) CHECK(!pthread_create(&thread, NULL, work, (void *)at));
  meet();
  double empty_bytes = anonymous_bytes();
  meet(), meet();
  double full_bytes = anonymous_bytes(), began_ns = processor_ns();
  meet(), meet();
  printf("took %f %f\n", (processor_ns() - began_ns) / (pairs * workers), (full_bytes - empty_bytes) / (blocks * workers));
}
