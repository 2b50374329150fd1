/* A preload that answers for the kernel's memory files with those in the current folder. */
#include "check.h"
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

int open64(const char *path, int flags, int mode) {
  static int (*real)(const char *, int, int);
  const char *fake = NULL;
  if (!strcmp(path, "/proc/vmstat") || strstr(path, "/fs/cgroup/")) fake = "oom_kills";
  if (!strcmp(path, "/proc/meminfo") || !strcmp(path, "/proc/self/cgroup") || strstr(path, "/fs/cgroup/pod/"))
    fake = strrchr(path, '/') + 1;
  if (!real) real = dlsym(RTLD_NEXT, "open64");
  return real(fake && access(fake, R_OK) == 0 ? fake : path, flags, mode);
}
