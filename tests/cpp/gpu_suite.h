// For tests of what only the GPU's solvers do.
#pragma once

#include <algorithm>

#include "backends.h"
#include "gpu/discovery.h"

namespace tw::test {

inline std::vector<const gpu::Device*> usable_gpus() {
  std::vector<const gpu::Device*> usable;
  for (const auto& device : gpu::discover().devices) {
    if (device->why_unusable().empty()) usable.push_back(device.get());
  }
  return usable;
}

// The same place, with only the ways whose names have one of these words.
inline Backend named(Backend backend, const std::vector<std::string>& words) {
  backend.ways = [all = backend.ways, words](const Problem& problem) {
    std::vector<Way> ways = all(problem);
    std::erase_if(ways, [&](const Way& way) {
      return std::ranges::none_of(
          words, [&](const std::string& word) { return way.name.find(word) != std::string::npos; });
    });
    return ways;
  };
  return backend;
}

// Declares a suite whose tests take a gpu::Device.
#define TW_ON_EVERY_GPU(suite)                                          \
  struct suite : testing::TestWithParam<const gpu::Device*> {};         \
  GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(suite);                 \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::ValuesIn(usable_gpus()), \
                           [](const auto& test) { return on_gpu(*test.param).name; })

}  // namespace tw::test
