/* A call that succeeds leaves errno alone, and one that fails sets it. */
#include "check.h"
#include <errno.h>
#include <stdint.h>
#include <sys/mman.h>

#define KEEPS_ERRNO(call) (errno = EDOM, call, keep(NULL), ({ CHECK(errno == EDOM); }))

int main(void) {
  void *block;
  volatile size_t too_much = SIZE_MAX / 2;
  KEEPS_ERRNO(block = keep(malloc(100)));
  KEEPS_ERRNO(block = keep(realloc(block, 1000)));
  KEEPS_ERRNO(free(block));
  KEEPS_ERRNO(block = mmap(NULL, MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  CHECK(munmap((char *)block + 1, 4096) != 0 && errno == EINVAL);
  KEEPS_ERRNO(munmap(block, MIB));
  block = keep(malloc(100));
  CHECK(!keep(realloc(block, too_much)) && errno == ENOMEM);
  return 0;
}
