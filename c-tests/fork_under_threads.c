/* Forks while other threads allocate. Each child allocates too, and the last one leaks. */
#include "check.h"
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef FORKS
#define FORKS 100
#define THREADS 4
#endif

static _Atomic int stopping;

static void *churn(void *unused) {
  while (!stopping) free(keep(malloc(200000)));
  return unused;
}

NAMED static void leak_in_child(void) { CHECK(keep(malloc(20 * MIB))); }

int main(void) {
  pthread_t threads[THREADS];
  void *inherited = keep(malloc(30 * MIB));
  for (int index = 0; index < THREADS; index++) CHECK(pthread_create(&threads[index], NULL, churn, NULL) == 0);
  for (int left = FORKS; left > 0; left--) {
    int status;
    pid_t child = fork();
    if (child == 0) {
      free(keep(malloc(300000)));
      free(inherited);
      if (left == 1) leak_in_child();
      _exit(7);
    }
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 7);
  }
  stopping = 1;
  for (int index = 0; index < THREADS; index++) CHECK(pthread_join(threads[index], NULL) == 0);
  free(inherited);
  return 0;
}
