/* Leaks one block under awkward frames, and prints where glibc's unwinder says the calls are. */
#include "check.h"
#include <alloca.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>

NAMED static int leak(const void *left, const void *right) {
  void *returns[64];
  int depth = backtrace(returns, 64);
  for (int index = 1; index < depth; index++) {
    Dl_info info;
    struct link_map *object;
    CHECK(dladdr1(returns[index], &info, (void **)&object, RTLD_DL_LINKMAP));
    printf("%lu\n", (unsigned long)returns[index] - object->l_addr - 1);
  }
  CHECK(keep(malloc(4321)));
  return left != right;
}

NAMED static void through_libc(void) {
  int pair[2] = {2, 1};
  qsort(keep(pair), 2, sizeof(int), leak);
  keep(pair);
}

NAMED static void with_a_large_frame(void) {
  char buffer[3 * MIB];
  through_libc();
  keep(buffer);
}

/* Over-alignment with alloca makes gcc keep the caller's stack pointer behind rbp. */
NAMED static void realigned(int bytes) {
  _Alignas(256) char fixed[256];
  keep(alloca(bytes));
  with_a_large_frame();
  keep(fixed);
}

NAMED static void recursing(int depth) {
  keep(alloca(depth + 1));
  depth ? recursing(depth - 1) : realigned(rand() % 100 + 1);
  keep(NULL);
}

int main(int count, char **arguments) {
  recursing(count + 4);
  return !keep(arguments);
}
