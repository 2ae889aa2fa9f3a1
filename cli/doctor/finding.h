// What the doctor has to say.
#pragma once

#include <string>
#include <vector>

#include "value.h"

namespace tw::cli {

enum class Severity { kFailure, kWarning, kNote };  // A failure is a check that did not pass.

// `subject` and `evidence` may hold anything, and the rest only our own words.
struct Finding {
  Severity severity;
  std::string id, subject, text, remedy, evidence{};
};

using Findings = std::vector<Finding>;

// The gravest come first.
inline Value as_value(const Findings& findings) {
  constexpr const char* kNames[] = {"failure", "warning", "note"};
  Value list = Value::array();
  for (const Severity severity : {Severity::kFailure, Severity::kWarning, Severity::kNote}) {
    for (const Finding& finding : findings) {
      if (finding.severity != severity) continue;
      list.push_back({{"severity", kNames[static_cast<int>(severity)]},
                      {"id", finding.id},
                      {"subject", finding.subject},
                      {"text", finding.text},
                      {"evidence", finding.evidence},
                      {"remedy", finding.remedy}});
    }
  }
  return list;
}

}  // namespace tw::cli
