/* Frees everything it allocates. libc keeps buffers of its own. */
#include "check.h"
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <time.h>

static void *churn(void *unused) {
  for (int round = 0; round < 1000; round++) free(keep(malloc(100 + round)));
  return unused;
}

int main(void) {
  pthread_t thread;
  time_t now = time(NULL);
  char *line = NULL;
  size_t room = 0;
  setlocale(LC_ALL, "C.UTF-8");
  CHECK(localtime(&now) && dlopen("libm.so.6", RTLD_NOW));
  CHECK(pthread_create(&thread, NULL, churn, NULL) == 0 && pthread_join(thread, NULL) == 0);
  CHECK(getline(&line, &room, stdin) < 0);
  free(line);
  puts("done");
  return 0;
}
