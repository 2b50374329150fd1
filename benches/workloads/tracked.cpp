// Times the calls that gpumem always records, on the simulator: a tensor from TensorFlow's own
// allocator, inside an op, and a block from the driver. Python calls it, so it has that stack too.
#include <algorithm>
#include <chrono>
#include <memory>
#include <vector>

#include "tsl/profiler/lib/scoped_memory_debug_annotation.h"
#include "xla/tsl/framework/bfc_allocator.h"

extern "C" {
int cuDevicePrimaryCtxRetain(void **, int);
int cuCtxSetCurrent(void *);
int cuMemAlloc_v2(void **, size_t);
int cuMemFree_v2(void *);
}

namespace {

class Driver : public tsl::SubAllocator {
 public:
  Driver() : SubAllocator({}, {}) {}
  void *Alloc(size_t, size_t bytes, size_t *received) override {
    void *slab = nullptr;
    cuMemAlloc_v2(&slab, *received = bytes);
    return slab;
  }
  void Free(void *slab, size_t) override { cuMemFree_v2(slab); }
  bool SupportsCoalescing() const override { return false; }
};

using Clock = std::chrono::steady_clock;

double median(std::vector<double> &times) {
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

// Gives the nanoseconds of each of the two calls, under as many native frames as an eager op has.
template <typename Take, typename Give>
[[gnu::noinline]] void time_calls(double *results, Take take, Give give, int depth = 25) {
  if (depth > 0) {
    time_calls(results, take, give, depth - 1);
    asm volatile("");
    return;
  }
  std::vector<double> taking, giving;
  for (int round = 0; round < 20000; round++) {
    auto began = Clock::now();
    void *block = take();
    auto between = Clock::now();
    give(block);
    giving.push_back(std::chrono::nanoseconds(Clock::now() - between).count());
    taking.push_back(std::chrono::nanoseconds(between - began).count());
  }
  results[0] = median(taking), results[1] = median(giving);
}

}  // namespace

extern "C" void time_pairs(double *results) {
  void *context = nullptr;
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  std::unique_ptr<tsl::Allocator> allocator =
      std::make_unique<tsl::BFCAllocator>(std::make_unique<Driver>(), 1 << 30, "timed", tsl::BFCAllocator::Options());
  auto tensor = [&] {
    tsl::profiler::ScopedMemoryDebugAnnotation op("dense/MatMul");
    return allocator->AllocateRaw(64, 65536);
  };
  auto block = [] {
    void *block = nullptr;
    cuMemAlloc_v2(&block, 65536);
    return block;
  };
  time_calls(results, tensor, [&](void *tensor) { allocator->DeallocateRaw(tensor); });
  time_calls(results + 2, block, cuMemFree_v2);
}
