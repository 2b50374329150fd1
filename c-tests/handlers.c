/* Signal handlers that stop their thread or jump away, while that thread allocates. */
#include "check.h"

#include <pthread.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

static sem_t stopped, resumed;
static sigjmp_buf start;
static volatile int value;

static void stop(int number) {
  (void)number;
  sem_post(&stopped);
  while (sem_wait(&resumed)) continue;
  sem_post(&stopped);
}

static void stop_with_value(int number, siginfo_t *info, void *context) {
  (void)context;
  value = info->si_value.sival_int;
  stop(number);
}

/* It takes none of libc's locks, so any that it is stopped with is gpumem's. */
static void map_once(void) {
  void *pages = mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(pages != MAP_FAILED && munmap(pages, 2 * MIB) == 0);
}

static void *work(void *unused) {
  for (;;) map_once();
  return unused;
}

static void jump(int number) { siglongjmp(start, number); }

static void *work_until_told(void *unused) {
  if (sigsetjmp(start, 1) == 0) {
    sem_post(&stopped);
    work(NULL);
  }
  sem_post(&stopped);
  return unused;
}

int main(void) {
  struct sigaction action = {.sa_sigaction = stop_with_value, .sa_flags = SA_SIGINFO}, seen;
  pthread_t thread;
  CHECK(signal(SIGUSR1, stop) == SIG_DFL && signal(SIGUSR1, stop) == stop);
  CHECK(sigaction(SIGUSR2, &action, NULL) == 0 && sigaction(SIGUSR2, NULL, &seen) == 0);
  CHECK(seen.sa_sigaction == stop_with_value);

  CHECK(signal(SIGALRM, jump) == SIG_DFL);
  for (int round = 0; round < 50; round++) {
    CHECK(pthread_create(&thread, NULL, work_until_told, NULL) == 0);
    sem_wait(&stopped);
    usleep(300);
    pthread_kill(thread, SIGALRM);
    sem_wait(&stopped);
    pthread_join(thread, NULL);
  }

  CHECK(pthread_create(&thread, NULL, work, NULL) == 0);
  for (int round = 0; round < 600; round++) {
    usleep(100);
    if (round % 2) pthread_kill(thread, SIGUSR1);
    else pthread_sigqueue(thread, SIGUSR2, (union sigval){.sival_int = round});
    sem_wait(&stopped);
    CHECK(value == round - round % 2);
    map_once();
    sem_post(&resumed);
    sem_wait(&stopped);
  }
  return 0;
}
