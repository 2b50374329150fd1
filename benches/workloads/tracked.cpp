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

// Under as many native frames as an eager op has.
template <typename Pair>
[[gnu::noinline]] double median_ns(Pair pair, int depth = 25) {
  if (depth > 0) {
    volatile double result = median_ns(pair, depth - 1);
    return result;
  }
  std::vector<double> times;
  for (int round = 0; round < 20000; round++) {
    auto began = std::chrono::steady_clock::now();
    pair();
    times.push_back(std::chrono::nanoseconds(std::chrono::steady_clock::now() - began).count());
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

}  // namespace

extern "C" void time_pairs(double *results) {
  void *context = nullptr;
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  std::unique_ptr<tsl::Allocator> allocator =
      std::make_unique<tsl::BFCAllocator>(std::make_unique<Driver>(), 1 << 30, "timed", tsl::BFCAllocator::Options());
  results[0] = median_ns([&] {
    tsl::profiler::ScopedMemoryDebugAnnotation op("dense/MatMul");
    allocator->DeallocateRaw(allocator->AllocateRaw(64, 65536));
  });
  results[1] = median_ns([] {
    void *block = nullptr;
    cuMemAlloc_v2(&block, 65536);
    cuMemFree_v2(block);
  });
}
