#include "kernels/vector.h"

#include <vector>

namespace tensorgraft {

std::span<const VectorKernels> vector_kernels() {
  // Never destroyed: a job on another thread may outlast static destructors.
  static const auto* const usable = [] {
    auto* paths = new std::vector<VectorKernels>;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f")) paths->push_back(avx512_kernels());
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c")) {
      paths->push_back(avx2_kernels());
    }
#endif
    paths->push_back(baseline_kernels());
    return paths;
  }();
  return *usable;
}

}  // namespace tensorgraft
