/* Things that a program does without gpumem, in the way that the argument names. */
#include "check.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define commit(page) mprotect(page, MIB, PROT_READ | PROT_WRITE)

/* Prints how many MiB it was given. Pages that are only made writable again cost nothing. */
static void commit_reserved(void) {
  char *start = mmap(NULL, 1024 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int count = 0;
  for (; count < 200 && commit(start + count * MIB) == 0; count++) {
    memset(start + count * MIB, 1, MIB);
    CHECK(mprotect(start, MIB, PROT_READ) == 0 && commit(start) == 0);
  }
  printf("%d\n", count);
}

static void lock_all(void) {
  struct rlimit usual = {8 * MIB, 8 * MIB};
  CHECK(setrlimit(RLIMIT_MEMLOCK, &usual) == 0);
  CHECK(geteuid() != 0 || setuid(65534) == 0);
  CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
}

int main(int count, char **arguments) {
  CHECK(count == 2);
  if (!strcmp(arguments[1], "commit")) commit_reserved();
  if (!strcmp(arguments[1], "lock-all")) lock_all();
  free(keep(malloc(MIB)));
  return 0;
}
