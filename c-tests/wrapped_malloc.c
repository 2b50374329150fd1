/* Wraps malloc ahead of gpumem, and holds a lock of its own while it calls the next one. */
#include "check.h"
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void *malloc(size_t bytes) {
  static void *(*next)(size_t);
  if (!next) next = (void *(*)(size_t))dlsym(RTLD_NEXT, "malloc");
  pthread_mutex_lock(&lock);
  void *block = next(bytes);
  pthread_mutex_unlock(&lock);
  return block;
}

void *calloc(size_t count, size_t bytes) {
  void *block = keep(malloc(count * bytes));
  return block ? memset(block, 0, count * bytes) : NULL;
}

int main(void) {
  for (int step = 0; step < 200; step++) memset(keep(malloc(MIB)), 1, MIB);
  return 0;
}
