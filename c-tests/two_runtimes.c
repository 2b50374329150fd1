/* With RELEASE, a CUDA runtime that answers with that number. Without, a library that asks it. */
int cudaMemGetInfo(unsigned long *free_bytes, unsigned long *total_bytes);

#ifdef RELEASE
int cudaMemGetInfo(unsigned long *free_bytes, unsigned long *total_bytes) {
  *free_bytes = *total_bytes = RELEASE;
  return 0;
}
#else
int ask(void) {
  unsigned long free_bytes, total_bytes;
  return cudaMemGetInfo(&free_bytes, &total_bytes) ? 0 : total_bytes;
}
#endif
