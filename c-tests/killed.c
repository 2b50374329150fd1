/* Grows by 200 MiB, and then ends in the way that argv[1] names. */
#include "check.h"
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define WAY(name) if (!strcmp(arguments[1], name))
#define STALEST_US 2000000

static volatile sig_atomic_t signals;

static void count_signal(int number) { signals += number != 0; }

NAMED static void grow(void) {
  for (int step = 0; step < 200; step++) memset(keep(malloc(MIB)), 1, MIB);
}

NAMED static void grow_by_mapping(void) {
  for (int step = 0; step < 200; step++) keep(mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

NAMED static void touch_later(void) {
  char *block = keep(malloc(700 * MIB));
  for (size_t done = 0; done < 700; done += 10) memset(block + done * MIB, 1, 10 * MIB), usleep(5000);
}

/* The default handler is all that a program may see. */
static void check_handlers(void) {
  struct sigaction old;
  CHECK(sigaction(SIGTERM, NULL, &old) == 0 && old.sa_handler == SIG_DFL && !(old.sa_flags & SA_SIGINFO));
  CHECK(signal(SIGTERM, count_signal) == SIG_DFL && raise(SIGTERM) == 0 && signals == 1);
  CHECK(signal(SIGTERM, SIG_IGN) == count_signal && raise(SIGTERM) == 0);
  CHECK(sigaction(SIGTERM, &old, NULL) == 0);
}

static int threads(void) {
  char line[256];
  int count = 0;
  FILE *status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status)) sscanf(line, "Threads: %d", &count);
  fclose(status);
  return count;
}

/* While its record is being saved, it still has one thread when it matters, and every descriptor. */
static void check_alone(void) {
  CHECK(threads() == 2);
  for (int round = 0; round < 300000; round++) {
    if (round % 3000 == 0) memset(keep(malloc(2 * MIB)), 1, 2 * MIB);
    CHECK(open("/dev/null", O_RDONLY) == 3 && close(3) == 0);
  }
  if (fork() == 0) _exit(0);
  CHECK(threads() == 1 && wait(NULL) > 0);
  keep(malloc(2 * MIB));
  CHECK(threads() == 2 && unshare(CLONE_VM) == 0);
  keep(malloc(2 * MIB));
  CHECK(threads() == 2 && setgid(getgid()) == 0 && threads() == 1);
  keep(malloc(2 * MIB));
  while (threads() > 1) usleep(50000);
}

static void exit_at_once(int number) { _exit(number); }

static void *outlive_first_thread(void *unused) {
  usleep(100000);
  keep(malloc(2 * MIB));
  puts("buffered");
  return unused;
}

/* Without gpumem the process is dead long before this thread can do anything more. */
static void *terminate_and_go_on(void *first) {
  pthread_kill(*(pthread_t *)first, SIGTERM);
  while (access("gpumem-runs", F_OK) != 0) usleep(100);
  execlp("true", "true", NULL);
  return NULL;
}

static void die_beside_thread(void) {
  pthread_t first = pthread_self(), other;
  usleep(2 * STALEST_US);
  CHECK(!system("rm -r gpumem-runs"));
  signal(SIGCHLD, exit_at_once);
  CHECK(pthread_create(&other, NULL, terminate_and_go_on, &first) == 0);
  pause();
}

/* Has another process signal its parent, or everyone, and prints how many signals came back. */
static void echo(pid_t target) {
  signal(SIGUSR1, count_signal);
  if (fork() == 0) kill(target, SIGUSR1), usleep(100000), _exit(0);
  while (!signals) usleep(1000);
  for (int pause = 0; pause < 30; pause++) usleep(10000);
  printf("%d\n", signals);
}

int main(int count, char **arguments) {
  CHECK(count == 2);
  WAY("mapped") grow_by_mapping();
  else WAY("touched") touch_later();
  else grow();
  WAY("term") check_handlers(), raise(SIGTERM);
  WAY("term-in-hook") {
    pid_t parent = getpid();
    if (fork() == 0) usleep(20000), kill(parent, SIGTERM), kill(parent, SIGTERM), _exit(0);
    for (;;) free(keep(malloc(200000)));
  }
  WAY("term-beside-thread") die_beside_thread();
  WAY("first-thread-ends") {
    pthread_t other;
    CHECK(pthread_create(&other, NULL, outlive_first_thread, NULL) == 0);
    pthread_exit(NULL);
  }
  WAY("alone") return check_alone(), 0;
  WAY("echo-parent") return echo(getppid()), 0;
  WAY("echo-group") return echo(0), 0;
  WAY("vanish") {
    CHECK(!system("until rm -rf gpumem-runs && : > gpumem-runs; do :; done"));
    return grow(), usleep(STALEST_US), 0;
  }
  WAY("oom") CHECK(!system("echo oom_kill 1 > oom_kills"));
  usleep(STALEST_US);
  WAY("crash") *(volatile int *)keep(NULL) = 1;
  return raise(SIGKILL);
}
