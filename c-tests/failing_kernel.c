/* Runs a command again and again, and each time has the kernel fail it at a later point. Prints how
   many runs there were. The command gets $PRELOAD as its LD_PRELOAD, and must always succeed.

   Usage: failing_kernel WHAT STRIDE COMMAND. With "call", one system call fails. With "memory", all of
   gpumem's own mappings fail from one on. Each run goes STRIDE further than the last. */
#include "check.h"
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOADER_BYTES 0x30000

static const long NEVER_FAIL[] = {
    SYS_brk,   SYS_clock_gettime, SYS_clock_nanosleep, SYS_exit,         SYS_exit_group,
    SYS_futex, SYS_geteuid,       SYS_getpid,          SYS_getppid,      SYS_gettid,
    SYS_rseq,  SYS_rt_sigprocmask, SYS_rt_sigreturn,   SYS_sched_yield,  SYS_set_robust_list,
    SYS_getrandom,
};

static int fails_memory;

static unsigned long loader_of(pid_t child) {
  char path[64];
  unsigned long entry[2] = {0, 0};
  snprintf(path, sizeof path, "/proc/%d/auxv", child);
  int file = open(path, O_RDONLY);
  while (entry[0] != AT_BASE) CHECK(read(file, entry, sizeof entry) == sizeof entry);
  close(file);
  return entry[1];
}

static int may_fail(const struct user_regs_struct *call, unsigned long loader) {
  /* gpumem alone maps through syscall(), which lies at the same place in its page in every process. */
  if (fails_memory) return call->orig_rax == SYS_mmap && (call->rip - (unsigned long)syscall) % 4096 < 64;
  for (size_t at = 0; at < sizeof NEVER_FAIL / sizeof *NEVER_FAIL; at++)
    if ((long)call->orig_rax == NEVER_FAIL[at]) return 0;
  return call->rip - loader >= LOADER_BYTES;
}

/* Returns whether the command got as far as the call that was to fail. */
static int run(char **command, long target) {
  pid_t child = fork(), thread;
  if (child == 0) {
    CHECK(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0 && setenv("LD_PRELOAD", getenv("PRELOAD"), 1) == 0);
    CHECK(execv(command[0], command) == 0);
  }
  int status;
  long seen = 0, failed_call = -1;
  CHECK(waitpid(child, &status, 0) == child);
  CHECK(ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_EXITKILL) == 0);
  unsigned long loader = loader_of(child);
  ptrace(PTRACE_SYSCALL, child, 0, 0);
  while ((thread = waitpid(-1, &status, __WALL)) != child || WIFSTOPPED(status)) {
    CHECK(thread > 0);
    if (!WIFSTOPPED(status)) continue;
    int signal = WSTOPSIG(status);
    struct user_regs_struct call;
    if (signal == (SIGTRAP | 0x80) && ptrace(PTRACE_GETREGS, thread, 0, &call) == 0) {
      int is_entry = (long)call.rax == -ENOSYS;
      if (is_entry && may_fail(&call, loader) && (++seen == target || (fails_memory && seen > target))) {
        /* The kernel skips a call of this number, and leaves the result as it is. */
        failed_call = call.orig_rax, call.orig_rax = -1, call.rax = -ENOMEM;
        ptrace(PTRACE_SETREGS, thread, 0, &call);
      }
    }
    ptrace(PTRACE_SYSCALL, thread, 0, (signal & 0x7f) == SIGTRAP || signal == SIGSTOP ? 0 : signal);
  }
  if (status != 0) fprintf(stderr, "status %#x after failure %ld, of call %ld\n", status, target, failed_call), exit(1);
  return seen >= target;
}

int main(int count, char **arguments) {
  CHECK(count > 3);
  fails_memory = !strcmp(arguments[1], "memory");
  long runs = 1;
  while (run(arguments + 3, runs * atol(arguments[2]))) runs++;
  printf("runs %ld\n", runs);
  return 0;
}
