// A leak under the C++ library's own frames, beside a static object that is no leak.
#include <string>
#include <vector>

static std::string freed_by_its_destructor(5000, 'x');

namespace store {
struct Cache {
  __attribute__((noinline)) void add(int count) { rows = new std::vector<int>(count); }
  std::vector<int> *volatile rows;
};
}

int main() {
  freed_by_its_destructor.append(90000, 'y');
  volatile int count = 1000;
  store::Cache().add(count);
}
