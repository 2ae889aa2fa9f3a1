// The variables of ROCm and its users that variables.json describes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "value.h"

namespace tw::cli {

using Environment = std::map<std::string, std::string>;

Environment own_environment();

struct KnownVariable {
  std::string name, group, help;
  std::string type;           // switch, choice, integer, path or text.
  Value choices;              // Each number's name.
  std::string family, needs;  // A switch that must not be off, and one that must be on.

  std::string why_invalid(const std::string& value) const;  // Empty if it is valid.
  std::string why_inert(const Environment& environment) const;
};

const std::vector<KnownVariable>& known_variables();
const KnownVariable* find_known(const std::string& name);

// Nothing if it is not set, or is neither on nor off.
std::optional<bool> switch_in(const Environment& environment, const std::string& name);

}  // namespace tw::cli
