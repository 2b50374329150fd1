/* Threads make one new peak after another, so that saves keep coming, until a timer kills them. */
#include "check.h"
#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

static void *grow(void *unused) {
  for (size_t bytes = MIB;; bytes += bytes / 50) {
    void *block = keep(malloc(bytes));
    usleep(1000);
    free(block);
  }
  return unused;
}

int main(int count, char **arguments) {
  struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
  timer_t timer;
  pthread_t thread;
  CHECK(count == 2 && keep(malloc(20 * MIB)) && !timer_create(CLOCK_MONOTONIC, &event, &timer));
  CHECK(!timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1 + 1000 * atol(arguments[1])}, NULL));
  for (int at = 0; at < 3; at++) CHECK(!pthread_create(&thread, NULL, grow, NULL));
  pause();
}
