/* With -DLIBRARY, a framework's library whose allocator gpumem does not know. Otherwise, a program that
   has that library take a slab, and then works in it. */
#include "cuda.h"
#include <dlfcn.h>

#ifdef LIBRARY
word GetPjrtApi(void) {
  word slab;
  OK(cudaMalloc, &slab, 64 << 20);
  return slab;
}
#else
int main(int count, char **arguments) {
  void *library = dlopen(arguments[count - 1], RTLD_NOW);
  CHECK(library && ((word(*)(void))dlsym(library, "GetPjrtApi"))());
  for (int step = 0; step < 1000; step++) {
    void *volatile block = malloc(1 << 20);
    free(block);
  }
  return 0;
}
#endif
