// Each specialised family, on seeded problems of the kind that it is for.
#include "checks.h"
#include "random_problems.h"

namespace tw::test {
namespace {

TW_ON_EVERY_BACKEND(ConvFamily);

void expect_random_problems_match(const Backend& backend, std::string_view family,
                                  std::string (RandomProblems::*draw)()) {
  for (const Index unit : {1, 8}) {
    RandomProblems random(5, unit);
    for (int i = 0; i < (backend.is_gpu ? 12 : 60); ++i) {
      expect_matches(backend.only(family), (random.*draw)());
    }
  }
}

TEST_P(ConvFamily, DirectMatches) {
  expect_random_problems_match(GetParam(), "direct", &RandomProblems::thin_conv);
}

TEST_P(ConvFamily, WinogradMatches) {
  expect_random_problems_match(GetParam(), "winograd", &RandomProblems::small_filter_conv);
}

TEST_P(ConvFamily, FftMatches) {
  expect_random_problems_match(GetParam(), "fft", &RandomProblems::large_filter_conv);
}

}  // namespace
}  // namespace tw::test
