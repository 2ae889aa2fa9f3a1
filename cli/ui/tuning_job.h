// The page's one tuning job. It runs `tilewave explain` to list the problems, and `tilewave tune`.
#pragma once

#include <atomic>
#include <future>
#include <mutex>

#include "commands.h"
#include "value.h"

namespace tw::cli {

class TuningJob {
 public:
  TuningJob() = default;
  ~TuningJob() { cancelled_ = true; }
  TuningJob(const TuningJob&) = delete;
  TuningJob& operator=(const TuningJob&) = delete;

  // These take and return what the functions of tabs.h do.
  Value start(const Value& request, const Options& options);
  Value progress(const Value& request);  // With the results after the first `from`.
  Value cancel();

 private:
  void run(const std::string& text, const Context& context);

  std::mutex mutex_;
  std::string state_ = "idle", messages_;
  std::vector<std::string> problems_;
  std::vector<Value> results_;
  std::atomic<bool> cancelled_ = false;
  std::future<void> worker_;  // Last, so that it is waited for before the others go.
};

}  // namespace tw::cli
