// The places where a problem can run. Each operation's tests run on every one of them.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "core/offer.h"
#include "core/problem.h"
#include "gpu/device.h"

namespace tw::test {

// One configuration of one solver, ready to run on host memory.
struct Way {
  std::string name;
  std::string_view family;
  double error_bound;
  std::function<void(const Buffers&)> run;
};

struct Backend {
  std::string name;
  bool is_gpu;
  std::function<std::vector<Way>(const Problem&)> ways;

  // The same place, with only the ways of these families.
  Backend only(const std::vector<std::string_view>& families) const;
  Backend only(std::string_view family) const { return only(std::vector{family}); }
};

// Every instruction set that this processor runs, AVX-512's shape where the build emulates it, and
// every GPU, real or emulated.
std::vector<Backend> backends();

Backend on_gpu(const gpu::Device& device, const Allowance& allowance = {});

// Declares a suite whose tests take a Backend.
#define TW_ON_EVERY_BACKEND(suite)                                   \
  struct suite : testing::TestWithParam<Backend> {};                 \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::ValuesIn(backends()), \
                           [](const auto& test) { return test.param.name; })

// GoogleTest would otherwise print the bytes.
inline void PrintTo(const Backend& backend, std::ostream* out) { *out << backend.name; }

}  // namespace tw::test
