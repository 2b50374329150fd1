/* Prints the nanoseconds that one allocation and its free take.
   Usage: calls THREADS PAIRS BYTES CALLSITES. With 0 bytes, the sizes are small and mixed. */
#include "../../c-tests/check.h"
#include <pthread.h>
#include <time.h>

#define HELD 64

static long pairs, bytes, callsites;

/* Each number takes a path of its own through these two, and so is a callsite of its own. */
NAMED static void *right(long path, size_t size);
NAMED static void *left(long path, size_t size) {
  return keep(path <= 1 ? malloc(size) : path % 2 ? left(path / 2, size) : right(path / 2, size));
}
NAMED static void *right(long path, size_t size) {
  return keep(path <= 1 ? calloc(1, size) : path % 2 ? left(path / 2, size) : right(path / 2, size));
}

static void *work(void *unused) {
  void *held[HELD] = {0};
  for (long pair = 0; pair < pairs; pair++) {
    size_t size = bytes ? bytes : 16 + pair * 24 % 240;
    free(held[pair % HELD]);
    held[pair % HELD] = callsites == 1 ? keep(malloc(size)) : left((1 << 18) + pair % callsites, size);
  }
  for (int at = 0; at < HELD; at++) free(held[at]);
  return unused;
}

int main(int count, char **arguments) {
  pthread_t threads[1024];
  struct timespec began, ended;
  CHECK(count == 5);
  long workers = atol(arguments[1]);
  pairs = atol(arguments[2]) / workers, bytes = atol(arguments[3]), callsites = atol(arguments[4]);
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &began);
  for (int at = 0; at < workers; at++) CHECK(!pthread_create(&threads[at], NULL, work, NULL));
  for (int at = 0; at < workers; at++) pthread_join(threads[at], NULL);
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &ended);
  printf("took %f\n", ((ended.tv_sec - began.tv_sec) * 1e9 + ended.tv_nsec - began.tv_nsec) / (pairs * workers + !pairs));
}
