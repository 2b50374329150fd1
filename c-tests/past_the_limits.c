/* Asks for twice the device limit and twice the host limit, by several routes, and fails if it gets
   more than either. Prints the MiB that it got. With "panic", gpumem has failed before it begins. */
#include "cuda.h"
#include <dlfcn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define LIMIT_MIB 64
#define BLOCK_MIB 16
#define BLOCK (BLOCK_MIB * MIB)

static volatile int clock_is_broken;

/* Rust panics when it cannot read the clock. */
int clock_gettime(clockid_t clock, struct timespec *time) {
  Dl_info caller;
  if (clock_is_broken && dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libgpumem"))
    return -1;
  return syscall(SYS_clock_gettime, clock, time);
}

static int take_on_device(int route) {
  word block;
  struct location_properties on_device = {.type = 1, .location_type = 1};
  if (route == 0) return LINKED(cuMemCreate, &block, BLOCK, &on_device, 0) == 0;
  if (route == 1) return LINKED(cudaMallocAsync, &block, BLOCK, 0) == 0;
  return LINKED(cudaMalloc, &block, BLOCK) == 0;
}

static int take_on_host(int route) {
  if (route == 0) return keep(malloc(BLOCK)) != NULL;
  void *pages = mmap(NULL, BLOCK, route == 1 ? PROT_WRITE : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages != MAP_FAILED && mprotect(pages, BLOCK, PROT_READ | PROT_WRITE) == 0;
}

int main(int count, char **arguments) {
  clock_is_broken = count > 1 && !strcmp(arguments[1], "panic");
  LINKED(cudaFree, 0);
  clock_is_broken = 0;
  int device_mib = 0, host_mib = 0;
  for (int turn = 0; turn < 2 * LIMIT_MIB / BLOCK_MIB; turn++) host_mib += BLOCK_MIB * take_on_host(turn % 3);
  for (int turn = 0; turn < 2 * LIMIT_MIB / BLOCK_MIB; turn++) device_mib += BLOCK_MIB * take_on_device(turn % 3);
  dprintf(1, "%d %d\n", device_mib, host_mib);
  return device_mib > LIMIT_MIB || host_mib > LIMIT_MIB;
}
