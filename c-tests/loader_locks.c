/* Threads allocate while holding each of the loader's locks, and while others wait for them. */
#include "check.h"
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

static _Atomic int stopping;

static int allocate(struct dl_phdr_info *object, size_t size, void *unused) {
  free(keep(malloc(200000 + size)));
  return object == unused;
}

static void *iterate(void *unused) {
  while (!stopping) dl_iterate_phdr(allocate, unused);
  return unused;
}

static void *churn(void *unused) {
  while (!stopping) free(keep(malloc(200000)));
  return unused;
}

int main(int count, char **arguments) {
  pthread_t threads[2];
  CHECK(count == 2 && !pthread_create(&threads[0], NULL, iterate, NULL) && !pthread_create(&threads[1], NULL, churn, NULL));
  for (int round = 0; round < 100; round++) {
    void *library = dlopen(arguments[1], RTLD_NOW);
    CHECK(library);
    ((void (*)(void))dlsym(library, "run"))();
    CHECK(dlclose(library) == 0);
  }
  stopping = 1;
  for (int at = 0; at < 2; at++) pthread_join(threads[at], NULL);
}
