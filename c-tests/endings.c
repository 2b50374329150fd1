/* Leaks, then ends in the way that argv[1] names, with status 42 if that way has one. */
#include "check.h"
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

NAMED static void leak(void) { CHECK(keep(malloc(20 * MIB))); }

static void leave(int signal) { _exit(signal ? 42 : 1); }

static void *churn(void *unused) {
  for (;;) free(keep(malloc(150000)));
  return unused;
}

static void *fault_late(void *null) {
  usleep(200000);
  *(volatile int *)null = 1;
  return null;
}

static void *drain_later(void *ends) {
  char bytes[4096];
  usleep(600000);
  while (read(*(int *)ends, bytes, sizeof bytes) > 0) {}
  return ends;
}

/* The report waits on a full pipe, and meanwhile a thread crashes that would have been gone. */
static void outlive_main(void) {
  static int ends[2];
  static char filler[4096];
  pthread_t thread;
  CHECK(pipe(ends) == 0 && fcntl(ends[1], F_SETPIPE_SZ, 4096) == 4096);
  CHECK(write(ends[1], filler, sizeof filler) == sizeof filler && dup2(ends[1], 2) == 2);
  CHECK(!pthread_create(&thread, NULL, fault_late, NULL) && !pthread_create(&thread, NULL, drain_later, ends));
}

static void start_children(void) {
  pid_t child = vfork();
  if (child == 0) _exit(0);
  CHECK(waitpid(child, NULL, 0) == child);
  CHECK(posix_spawnp(&child, "uname", NULL, NULL, (char *[]){"uname", NULL}, environ) == 0);
  CHECK(waitpid(child, NULL, 0) == child && system("true") == 0);
}

/* Leaves room in the heap and none outside it, so that gpumem's table of blocks cannot grow. Then it
   makes room to report. */
static void exhaust_memory(void) {
  void **last = NULL, **block, *reserved[400];
  int count = 0;
  CHECK(mallopt(M_TRIM_THRESHOLD, -1) && mallopt(M_MMAP_MAX, 0));
  free(keep(malloc(100 * MIB)));
  CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){400 * MIB, 400 * MIB}) == 0);
  while ((reserved[count] = mmap(NULL, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED) count++;
  for (int left = 2000000; left > 0 && (block = malloc(16)); left--) *block = last, last = block;
  while (last) block = *last, free(last), last = block;
  while (count) munmap(reserved[--count], MIB);
}

int main(int count, char **arguments) {
  const char *way = arguments[count - 1];
  int ends[2];
  pthread_t thread;
  leak();
  if (!strcmp(way, "_exit")) _exit(42);
  if (!strcmp(way, "_Exit")) _Exit(42);
  if (!strcmp(way, "quick_exit")) quick_exit(42);
  if (!strcmp(way, "handler")) signal(SIGTERM, leave), raise(SIGTERM);
  if (!strcmp(way, "threads")) CHECK(pthread_create(&thread, NULL, churn, NULL) == 0 && usleep(20000) == 0);
  if (!strcmp(way, "main-thread")) leak(), pthread_exit(NULL);
  if (!strcmp(way, "late-fault")) outlive_main();
  if (!strcmp(way, "children")) start_children();
  if (!strcmp(way, "elsewhere")) CHECK(chdir("/") == 0 && clearenv() == 0);
  if (!strcmp(way, "no-descriptors")) closefrom(3);
  if (!strcmp(way, "exec")) execl(arguments[0], arguments[0], "return", NULL);
  if (!strcmp(way, "exhausted")) exhaust_memory();
  if (!strcmp(way, "broken-pipe")) CHECK(pipe(ends) == 0 && dup2(ends[1], 2) == 2 && close(ends[0]) == 0);
  if (!strcmp(way, "file-limit")) CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}) == 0);
  if (!strcmp(way, "reused-stderr")) CHECK(close(2) == 0 && open("data", O_CREAT | O_WRONLY, 0600) == 2);
  return 42;
}
