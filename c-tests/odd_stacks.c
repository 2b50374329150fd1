/* Allocates on a 16 KiB stack, in a thread's destructor, on fibers, in a signal handler, under
 * code with no unwind table, and with a cancellation pending. Then exits on the small stack. */
#include "check.h"
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

static pthread_key_t key;

NAMED static void in_destructor(void *unused) { CHECK(keep(malloc(1001)) != unused); }
NAMED static void on_fiber(void) { CHECK(keep(malloc(1002))); }
static void on_passing_fiber(void) { free(keep(malloc(1))); }
NAMED static void in_handler(int signal) { CHECK(keep(malloc(1003)) && signal); }
NAMED static void under_generated_code(void) { CHECK(keep(malloc(1004))); }

NAMED static void *while_cancelled(void *unused) {
  pthread_setspecific(key, &key);
  pthread_cancel(pthread_self());
  CHECK(keep(malloc(1005)));
  pthread_testcancel();
  return unused;
}

NAMED static void *on_small_stack(void *unused) {
  CHECK(keep(malloc(1006)) != unused);
  exit(0);
}

static void *run_thread(void *(*work)(void *), size_t stack_bytes) {
  pthread_t thread;
  pthread_attr_t attributes;
  void *result;
  CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, stack_bytes) == 0);
  CHECK(pthread_create(&thread, &attributes, work, NULL) == 0 && pthread_join(thread, &result) == 0);
  return result;
}

int main(void) {
  static char fiber_stack[16384], signal_stack[32768];
  ucontext_t fiber, back;
  CHECK(pthread_key_create(&key, in_destructor) == 0);
  CHECK(run_thread(while_cancelled, MIB) == PTHREAD_CANCELED);

  CHECK(getcontext(&fiber) == 0);
  fiber.uc_stack = (stack_t){.ss_sp = fiber_stack, .ss_size = sizeof fiber_stack};
  fiber.uc_link = &back;
  makecontext(&fiber, on_fiber, 0);
  CHECK(swapcontext(&back, &fiber) == 0);

  for (int round = 0; round < 3; round++) {
    void *stack = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = MIB};
    makecontext(&fiber, on_passing_fiber, 0);
    CHECK(swapcontext(&back, &fiber) == 0 && munmap(stack, MIB) == 0);
    free(keep(malloc(1)));
  }

  CHECK(sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL) == 0);
  CHECK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = in_handler, .sa_flags = SA_ONSTACK}, NULL) == 0);
  raise(SIGUSR1);

  /* push rbp; mov ebp, 8; call rdi; pop rbp; ret */
  static const unsigned char code[] = {0x55, 0xbd, 8, 0, 0, 0, 0xff, 0xd7, 0x5d, 0xc3};
  void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(mprotect(memcpy(page, code, sizeof code), 4096, PROT_READ | PROT_EXEC) == 0);
  ((void (*)(void (*)(void)))page)(under_generated_code);
  munmap(page, 4096);

  run_thread(on_small_stack, 16384);
  return 1;
}
