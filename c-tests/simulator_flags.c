/* Mistakes that the simulator must catch, if a pool that passes on it is to mean anything. */
#include "pool/common.h"

int main(int count, char **arguments) {
  struct location_properties properties = {.type = 1, .location_type = 1};
  int access[] = {1, 0, 3};
  word start, page, event;
  CHECK(count == 2);
  enter_device(0);
  word first = new_stream(), second = new_stream();
  OK(cuMemAddressReserve, &start, 2 * PAGE, 0, 0, 0);
  OK(cuMemCreate, &page, PAGE, &properties, 0);
  OK(cuMemMap, start, PAGE, 0, page, 0);
  OK(cuMemMap, start + PAGE, PAGE, 0, page, 0);
  if (strcmp(arguments[1], "access")) OK(cuMemSetAccess, start, 2 * PAGE, access, 1);
  stamp(start, 4, 7, first);
  if (!strcmp(arguments[1], "unmap")) OK(cuMemUnmap, start, PAGE);
  OK(cuEventCreate, &event, 0);
  OK(cuEventRecord, event, first);
  CHECK(LINKED(cuEventQuery, event) == 600);
  if (strcmp(arguments[1], "race")) OK(cuStreamWaitEvent, second, event, 0);
  check_stamp(start + PAGE, 4, 7, second);
  return 0;
}
