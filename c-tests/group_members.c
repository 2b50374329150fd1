/* Members of a group with a budget of 1 GiB that are stopped, killed, or leave a child behind. The
   argument names the space. A second one is a command to run while a member holds 600 MiB. */
#include "cuda.h"
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *space;

static int fits(word mib) {
  word block;
  if (!strcmp(space, "host")) return keep(malloc(mib * MIB)) != NULL;
  if (!strcmp(space, "pinned")) return LINKED(cudaMallocHost, &block, mib * MIB) == 0;
  return LINKED(cudaMalloc, &block, mib * MIB) == 0;
}

int main(int count, char **arguments) {
  CHECK(count >= 2);
  space = arguments[1];
  int status;
  pid_t member = fork();
  if (member == 0) {
    CHECK(fits(600));
    for (int descriptor = 0; descriptor < 100; descriptor++) close(descriptor);
    if (fork() == 0) pause();
    raise(SIGSTOP);
  }
  CHECK(waitpid(member, &status, WUNTRACED) == member && WIFSTOPPED(status));
  if (count == 3) CHECK(system(arguments[2]) == 0);
  CHECK(!fits(600) && fits(300));
  kill(member, SIGKILL);
  CHECK(waitpid(member, &status, 0) == member);
  /* Whoever is reading its files in /proc keeps its mappings, and so its share, a moment longer. */
  for (int tries = 1; !fits(600); tries++) CHECK(tries < 20 && usleep(100000) == 0);
  return 0;
}
