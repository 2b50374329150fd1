/* Built with -DLIBRARY, it has thread-local storage that is allocated at first use. Built without, it
   loads so many of those that each thread's table of them must grow inside malloc's caller. */
#include "check.h"
#include <dlfcn.h>
#include <pthread.h>

#ifdef LIBRARY
static __thread volatile char storage[300000];
int touch(void) { return ++storage[0]; }
#else
static int (*_Atomic touches[64])(void);
static int libraries;

static void *work(void *unused) {
  for (int at = 0; at < libraries; at++) {
    while (!touches[at]) free(keep(malloc(200000)));
    CHECK(touches[at]() == 1);
  }
  return unused;
}

int main(int count, char **paths) {
  pthread_t threads[3];
  libraries = count - 1;
  for (int at = 0; at < 3; at++) CHECK(!pthread_create(&threads[at], NULL, work, NULL));
  for (int at = 0; at < libraries; at++) CHECK(touches[at] = dlsym(dlopen(paths[at + 1], RTLD_NOW), "touch"));
  for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);
  puts("done");
}
#endif
