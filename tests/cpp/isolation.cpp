// Keeps the user's config file and tuning database from the tests.
#include <gtest/gtest.h>

#include "core/files.h"
#include "environment.h"

namespace tw::test {
namespace {

class Isolation : public testing::Environment {
  void SetUp() override {
    set_variable("TILEWAVE_CONFIG", (folder_ / "config.toml").string());
    set_variable("TILEWAVE_DB_PATH", folder_.string());
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  Path folder_ = Path(testing::TempDir()) / ("tilewave-tests-" + unique_word());
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): GoogleTest's own tests register so too.
const auto* const kIsolation = testing::AddGlobalTestEnvironment(new Isolation);

}  // namespace
}  // namespace tw::test
