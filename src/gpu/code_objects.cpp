#include "gpu/code_objects.h"

#include <algorithm>

#include "core/error.h"

namespace tw::gpu {
namespace {

bool runs_generic(std::string_view architecture, std::string_view target) {
  const auto objects = code_objects();
  const std::string_view starts = std::ranges::find(objects, target, &CodeObject::target)->serves;
  return !starts.empty() && std::ranges::any_of(split(starts, ' '), [&](std::string_view start) {
    return architecture.starts_with(start);
  });
}

// The driver compiles PTX for any later NVIDIA GPU.
bool runs_ptx(std::string_view architecture, std::string_view target) {
  return architecture.starts_with("sm_") && target.starts_with("sm_") &&
         parse_integer(architecture.substr(3), "architecture") >=
             parse_integer(target.substr(3), "target");
}

}  // namespace

std::vector<std::string> CodeObject::capabilities() const {
  constexpr std::string_view kSymbol = "tw_capabilities__";
  const size_t at = image.find(kSymbol);
  if (at == std::string_view::npos) return {};
  std::string_view rest = image.substr(at + kSymbol.size());
  rest = rest.substr(0, rest.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_"));
  std::vector<std::string> declared;
  while (!rest.empty()) {
    const std::string& word = declared.emplace_back(rest.substr(0, rest.find("__")));
    rest.remove_prefix(std::min(word.size() + 2, rest.size()));
  }
  return declared;
}

bool CodeObject::runs_on(std::string_view architecture, int driver_version) const {
  if (!target.starts_with("sm_")) return true;
  const auto directive = [&](std::string_view word) {
    const std::string_view rest = image.substr(image.find(word) + word.size());
    return rest.substr(0, rest.find_first_of(", \r\n"));
  };
  // CUDA 12.4 brought PTX 8.4, and each release until then was numbered likewise.
  const auto version = split(directive(".version "), '.');
  const Index needed =
      (parse_integer(version[0], "version") + 4) * 1000 + parse_integer(version[1], "version") * 10;
  return runs_ptx(architecture, directive(".target ")) && driver_version >= needed;
}

// The variables come first, and then each kernel.
std::string CodeObject::ptx_of(std::string_view kernel) const {
  constexpr std::string_view kEntry = "\n.visible .entry ";
  const size_t start = std::min(image.find(concat(kEntry, kernel, "(")), image.size());
  const std::string_view own = image.substr(start, image.find(kEntry, start + 1) - start);
  return concat(image.substr(0, image.find(kEntry)), own, "\n");
}

std::vector<std::string_view> built_targets() {
  std::vector<std::string_view> targets;
  for (const CodeObject& object : code_objects()) {
    if (std::ranges::count(targets, object.target) == 0) targets.push_back(object.target);
  }
  return targets;
}

std::vector<std::string_view> targets_for(std::string_view architecture) {
  std::vector<std::string_view> found;
  for (const std::string_view target : built_targets()) {
    if (target == architecture) {
      found.insert(found.begin(), target);
    } else if (runs_generic(architecture, target) || runs_ptx(architecture, target)) {
      found.push_back(target);
    }
  }
  return found;
}

const CodeObject& code_object(std::string_view target, std::string_view op) {
  for (const CodeObject& object : code_objects()) {
    if (object.target == target && object.op == op) return object;
  }
  throw unsupported("this build has no ", op, " code for ", target);
}

}  // namespace tw::gpu
