/* Forks while another thread is inside the driver. Each child then calls the driver too. */
#include "pool/common.h"
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static _Atomic int stopping;

static void allocate_and_free(void) {
  word block;
  OK(cuMemAlloc_v2, &block, 4096);
  OK(cuMemFree_v2, block);
}

static void *churn(void *unused) {
  enter_device(0);
  while (!stopping) allocate_and_free();
  return unused;
}

int main(void) {
  pthread_t thread;
  enter_device(0);
  CHECK(pthread_create(&thread, NULL, churn, NULL) == 0);
  for (int left = 200; left > 0; left--) {
    int status;
    pid_t child = fork();
    if (child == 0) {
      alarm(20);
      allocate_and_free();
      _exit(7);
    }
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 7);
  }
  stopping = 1;
  CHECK(pthread_join(thread, NULL) == 0);
  return 0;
}
