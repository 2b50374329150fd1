/* Things that a program does without gpumem, in the way that the argument names. */
#include "check.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define commit(page) mprotect(page, MIB, PROT_READ | PROT_WRITE)

/* Prints how many MiB it was given. Pages that are only made writable again cost nothing. */
static void commit_reserved(void) {
  char *start = mmap(NULL, 1024 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int count = 0;
  for (; count < 200 && commit(start + count * MIB) == 0; count++) {
    memset(start + count * MIB, 1, MIB);
    CHECK(mprotect(start, MIB, PROT_READ) == 0 && commit(start) == 0);
  }
  printf("%d\n", count);
}

static void lock_all(void) {
  struct rlimit usual = {8 * MIB, 8 * MIB};
  CHECK(setrlimit(RLIMIT_MEMLOCK, &usual) == 0);
  CHECK(geteuid() != 0 || setuid(65534) == 0);
  for (int round = 0; round < 3000; round++) free(keep(malloc(128 << 10)));
  CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
}

static void commit_faulting_page(int number, siginfo_t *info, void *context) {
  (void)number, (void)context;
  if (commit(info->si_addr) != 0) _exit(9);
}

/* Pages are committed as they are touched, by a handler with a small stack above a guard page. */
static void commit_on_fault(void) {
  size_t bytes = sysconf(_SC_MINSIGSTKSZ) + 4096;
  char *room = mmap(NULL, 4096 + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char *start = mmap(NULL, 8 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  struct sigaction action = {.sa_sigaction = commit_faulting_page, .sa_flags = SA_SIGINFO | SA_ONSTACK};
  CHECK(mprotect(room, 4096, PROT_NONE) == 0 && commit(start) == 0);
  CHECK(sigaltstack(&(stack_t){.ss_sp = room + 4096, .ss_size = bytes}, NULL) == 0);
  CHECK(sigaction(SIGSEGV, &action, NULL) == 0);
  for (int count = 0; count < 8; count++) ((volatile char *)start)[count * MIB] = 1;
}

static volatile sig_atomic_t handled;
static void parents(int number) { handled = number; }
static void childs(int number) { handled = -number; }

static void set_handler_in_vfork_child(void) {
  signal(SIGUSR1, parents);
  if (vfork() == 0) {
    signal(SIGUSR1, childs);
    _exit(0);
  }
  CHECK(raise(SIGUSR1) == 0 && handled == SIGUSR1);
}

int main(int count, char **arguments) {
  CHECK(count == 2);
  if (!strcmp(arguments[1], "commit")) commit_reserved();
  if (!strcmp(arguments[1], "lock-all")) lock_all();
  if (!strcmp(arguments[1], "fault")) commit_on_fault();
  if (!strcmp(arguments[1], "vfork")) set_handler_in_vfork_child();
  free(keep(malloc(MIB)));
  return 0;
}
