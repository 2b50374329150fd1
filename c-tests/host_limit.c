/* Takes host memory in the way that the argument names until it is refused, and touches all of it.
   Prints the MiB that it held and its anonymous resident MiB. */
#include "check.h"
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

static const char *way;
static atomic_size_t held;

static int is(const char *name) { return !strcmp(way, name); }

NAMED static void *grow(void *unused) {
  size_t bytes = is("small") || is("threads") ? 200 : is("odd") ? 1100 : 3 * MIB, own = 0;
  for (char *block = NULL; held < 1024 * MIB; own += bytes) {
    size_t offset = is("realloc") || is("mremap") ? own : 0;
    if (is("realloc")) block = realloc(block, own + bytes);
    else if (is("calloc")) block = calloc(bytes, 1);
    else if (is("aligned")) block = memalign(64, bytes);
    else if (is("mremap") && own > 0) block = mremap(block, own, own + bytes, MREMAP_MAYMOVE);
    else if (way[0] == 'm') block = mmap(NULL, bytes, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    else block = malloc(bytes);
    if (block == NULL || block == MAP_FAILED) {
      CHECK(errno == ENOMEM);
      break;
    }
    memset(keep(block + offset), 1, bytes);
    held += bytes;
  }
  return unused;
}

static void *leave_a_block(void *unused) { return keep(malloc(40000 + (size_t)unused)); }

/* Leaves 150 MiB resident and next to nothing live, in holes of `size` bytes. */
static void fragment(size_t size) {
  static void *blocks[150 * MIB / 1000];
  size_t count = 150 * MIB / size;
  for (size_t index = 0; index < count; index++) {
    blocks[index] = memset(malloc(size), 1, size);
    keep(malloc(1));
  }
  for (size_t index = 0; index < count; index++) free(keep(blocks[index]));
}

int main(int count, char **arguments) {
  CHECK(count == 2);
  way = arguments[1];
  pthread_t threads[16];
  if (is("remapped")) {
    void *region = mmap(NULL, 150 * MIB, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mmap(region, 150 * MIB, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == region);
    CHECK(munmap(region, 150 * MIB) == 0);
  }
  if (is("large-holes")) fragment(100000);
  if (is("small-holes")) fragment(2000);
  for (int round = 0; is("short-threads") && round < 8000; round++) {
    void *block;
    CHECK(!pthread_create(threads, NULL, leave_a_block, NULL) && !pthread_join(*threads, &block));
    CHECK(block != NULL);
    free(block);
  }
  int racers = is("threads") ? 16 : 0;
  for (int index = 0; index < racers; index++) pthread_create(&threads[index], NULL, grow, NULL);
  for (int index = 0; index < racers; index++) pthread_join(threads[index], NULL);
  if (racers == 0) grow(NULL);

  /* After a refusal there is still room to say so. */
  size_t resident, shared;
  FILE *statm = fopen("/proc/self/statm", "r");
  CHECK(racers > 0 || statm != NULL);
  if (statm == NULL || fscanf(statm, "%*u %zu %zu", &resident, &shared) != 2) resident = shared = 0;
  printf("%zu %zu\n", held / MIB, (resident - shared) * 4096 / MIB);
  return 0;
}
