// Keeps the user's config file and tuning database from the tests.
#include <gtest/gtest.h>

#include <cstdlib>

#include "core/files.h"

namespace tw::test {
namespace {

class Isolation : public testing::Environment {
  void SetUp() override {
    setenv("TILEWAVE_CONFIG", "/dev/null", 1);
    setenv("TILEWAVE_DB_PATH", folder_.c_str(), 1);
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  Path folder_ = Path(testing::TempDir()) / ("tilewave-tests-" + unique_word());
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): GoogleTest's own tests register so too.
const auto* const kIsolation = testing::AddGlobalTestEnvironment(new Isolation);

}  // namespace
}  // namespace tw::test
