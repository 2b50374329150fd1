// TensorFlow's own allocator, from its wheel, over a slab that is only addresses.
#include <cstdint>
#include <memory>

#include "xla/tsl/framework/bfc_allocator.h"

namespace {

class Addresses : public tsl::SubAllocator {
 public:
  Addresses() : SubAllocator({}, {}) {}
  void *Alloc(size_t, size_t bytes, size_t *received) override {
    *received = bytes;
    return reinterpret_cast<void *>(uintptr_t{1} << 44);
  }
  void Free(void *, size_t) override {}
  bool SupportsCoalescing() const override { return false; }
};

}  // namespace

extern "C" {

// As for a GPU by default: one slab of the whole size. A failure is not waited out.
tsl::Allocator *bfc_open(uint64_t bytes) {
  tsl::BFCAllocator::Options options;
  options.allow_growth = false;
  options.allow_retry_on_failure = false;
  return new tsl::BFCAllocator(std::make_unique<Addresses>(), bytes, "replay", options);
}

void *bfc_allocate(tsl::Allocator *allocator, uint64_t bytes) {
  return allocator->AllocateRaw(tsl::Allocator::kAllocatorAlignment, bytes);
}

void bfc_free(tsl::Allocator *allocator, void *block) { allocator->DeallocateRaw(block); }

void bfc_close(tsl::Allocator *allocator) { delete allocator; }
}
