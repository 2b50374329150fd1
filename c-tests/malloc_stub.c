// Built without PIE, taking malloc's address gives the executable a stub that the loader finds first.
#include "check.h"
#include <dirent.h>

void *(*volatile allocate)(size_t);

static int threads(void) {
  int entries = 0;
  DIR *tasks = opendir("/proc/self/task");
  CHECK(tasks);
  while (readdir(tasks)) entries++;
  closedir(tasks);
  return entries - 2;
}

int main(void) {
  allocate = malloc;
  int most = 0;
  for (int step = 0; step < 64 && most < 2; step++) {
    CHECK(allocate(1 << 20));
    most = threads();
  }
  CHECK(most == 2);
  return 0;
}
