/* Leaves known numbers of anonymous pages mapped. */
#include "check.h"
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE ((size_t)getpagesize())
#define MAP(bytes) (char *)mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)

NAMED static void rounded_up(void) { CHECK(MAP(PAGE + 1) != MAP_FAILED); }

NAMED static void by_mmap64(void) {
  CHECK(mmap64(NULL, 3 * PAGE, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}

NAMED static void with_a_hole(void) { CHECK(munmap(MAP(10 * PAGE) + PAGE, 6 * PAGE) == 0); }

NAMED static void by_mremap(void) { CHECK(mremap(MAP(PAGE), PAGE, 500 * PAGE, MREMAP_MAYMOVE) != MAP_FAILED); }

NAMED static void after_failed_calls(void) {
  char *start = MAP(6 * PAGE);
  CHECK(munmap(start + 1, PAGE) != 0);
  CHECK(mremap(start, PAGE, 2 * PAGE, 0) == MAP_FAILED);
}

NAMED static void partly_replaced(void) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  CHECK(mmap(MAP(9 * PAGE), 2 * PAGE, PROT_NONE, flags, -1, 0) != MAP_FAILED);
}

NAMED static void not_host_memory(void) {
  CHECK(mmap(NULL, 64 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
  void *file = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open("/proc/self/exe", O_RDONLY), 0);
  CHECK(mremap(file, PAGE, 2 * PAGE, MREMAP_MAYMOVE) != MAP_FAILED);
}

int main(void) {
  rounded_up();
  by_mmap64();
  with_a_hole();
  by_mremap();
  after_failed_calls();
  partly_replaced();
  not_host_memory();
  return 0;
}
