// Runs problems on poisoned memory, and compares them with the float64 reference.
#pragma once

#include <functional>
#include <string>

#include "backends.h"
#include "reference/trial_data.h"

namespace tw::test {

constexpr const char* kFloatTypes[] = {"f32", "f16", "bf16"};

// A problem's random data, which a test may change before the run and read after it.
class Data : public reference::TrialData {
 public:
  Data(const Problem& problem, std::uint64_t seed);

  float get(int slot, const Sizes& index) const;
  void set(int slot, const Sizes& index, float value);
  void fill(int slot, const std::vector<float>& values);  // In row-major order.
  // Sets each element to value(index, present value).
  void change(int slot, const std::function<float(const Sizes&, float)>& value);

 private:
  std::byte* address(int slot, const Sizes& index) const;

  Operands operands_;
};

// Every way writes all of the output and nothing else, within the error bound.
void expect_matches(const Backend& backend, const std::string& line);

// The same on edited data, where NaN is right if the reference gives it. `inspect` sees each
// result.
void expect_matches(const Backend& backend, const std::string& line,
                    const std::function<void(Data&)>& edit,
                    const std::function<void(const Data&)>& inspect = {});

}  // namespace tw::test
