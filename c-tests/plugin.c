/* A library that leaks from a function named by -DLEAK, and forwards with RTLD_NEXT. */
#include "check.h"
#include <dlfcn.h>

NAMED static void LEAK(void) { CHECK(keep(malloc(BYTES))); }

void run(void) {
  LEAK();
  /* If the lookup were made from gpumem's place, it would find this function again. */
  CHECK(!dlsym(RTLD_NEXT, "run"));
}
