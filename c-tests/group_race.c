/* Four processes of 16 threads race on one budget for a million operations, and are killed and
   replaced at random. Prints how many requests were refused, and how many members were killed. */
#include "cuda.h"
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MEMBERS 4
#define THREADS 16

static struct { atomic_ulong operations, refusals, seeds, finished, is_over; } *shared;

static void *race(void *unused) {
  unsigned seed = ++shared->seeds;
  struct location_properties on_device = {.type = 1, .location_type = 1};
  struct { word block; int route; } held[4] = {0};
  OK(cudaSetDevice, 0);
  for (int turn = 0, left = 4; left > 0; turn++) {
    int slot = turn % 4, is_over = shared->is_over;
    word *block = &held[slot].block, bytes = 2 * MIB * (1 + rand_r(&seed) % 4);
    left -= is_over;
    shared->operations++;
    if (*block != 0) {
      CHECK((held[slot].route == 2 ? LINKED(cuMemRelease, *block) : LINKED(cudaFree, *block)) == 0);
      *block = 0;
    } else if (!is_over) {
      int route = held[slot].route = rand_r(&seed) % 3;
      int status = route == 0   ? LINKED(cudaMalloc, block, bytes - rand_r(&seed) % MIB)
                   : route == 1 ? LINKED(cudaMallocAsync, block, bytes - rand_r(&seed) % MIB, 0)
                                : LINKED(cuMemCreate, block, bytes, &on_device, 0);
      CHECK(status == 0 || status == 2);
      shared->refusals += status == 2;
    }
  }
  return unused;
}

static pid_t start_member(void) {
  pid_t pid = fork();
  if (pid != 0) return pid;
  pthread_t threads[THREADS];
  for (int index = 0; index < THREADS; index++) CHECK(!pthread_create(&threads[index], NULL, race, NULL));
  for (int index = 0; index < THREADS; index++) pthread_join(threads[index], NULL);
  word pool;
  OK(cuDeviceGetDefaultMemPool, &pool, 0);
  OK(cuMemPoolTrimTo, pool, 0);
  shared->finished++;
  for (;;) pause();
}

int main(void) {
  shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pid_t members[MEMBERS];
  unsigned seed = 1, kills = 0;
  int status;
  for (int index = 0; index < MEMBERS; index++) members[index] = start_member();
  for (; shared->operations < 1000000; kills++) {
    usleep(rand_r(&seed) % 200000);
    pid_t *victim = &members[rand_r(&seed) % MEMBERS];
    kill(*victim, SIGKILL);
    CHECK(waitpid(*victim, &status, 0) == *victim && WTERMSIG(status) == SIGKILL);
    *victim = start_member();
  }
  shared->is_over = 1;
  while (shared->finished < MEMBERS) usleep(1000);

  /* The living have freed everything, so the whole budget must be there, and not a byte more. */
  word free_bytes, total, block;
  OK(cudaMemGetInfo, &free_bytes, &total);
  CHECK(free_bytes == total);
  OK(cudaMalloc, &block, total);
  CHECK(LINKED(cudaMalloc, &block, 1) == 2);
  for (int index = 0; index < MEMBERS; index++) kill(members[index], SIGKILL);
  printf("%lu %u\n", shared->refusals, kills);
  return 0;
}
